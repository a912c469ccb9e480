"""A job runs as it was written, and leaves nothing that harms the next."""

import sys

import pytest

from scheduling import catalog, operations, orders
from scheduling.access.audit import Actor
from scheduling.errors import InvalidError
from scheduling.models import Order, Run
from tests.rig.cluster import wait_for
from tests.scheduling.support import define
from tests.workers.conftest import ended, log, run_once
from tests.workers.pool import soiling

LARGE = "x" * 200_000
ACTOR = Actor.local("python")


@pytest.fixture(scope="module")
def cluster(make_cluster):
    with make_cluster("postgresql", env={"HOROLOG_IMPORTS": soiling.__name__}) as cluster:
        cluster.start_beat()
        cluster.start_worker(concurrency=1)
        cluster.wait_ready()
        yield cluster


pytestmark = pytest.mark.usefixtures("cluster")


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("#!/bin/bash\nif [[ -d /tmp ]]; then cat; fi\n", id="bash"),
        pytest.param("#! /bin/bash -e -u\n[[ $- == *e*u* ]] && cat", id="arguments"),
        pytest.param("#!/usr/bin/env bash\r\n[[ -d /tmp ]] &&\r\ncat\r\n", id="crlf"),
        pytest.param("#!/usr/bin/env -S bash -c 'cat; [[ -f $0 ]]'\nfalse", id="env splits"),
        pytest.param(f"\n\n    #!{sys.executable}\n    if 1:\n        print(input())\n    ", id="indented"),
        pytest.param("#!/bin/bash\ntest ! -x $0 && cat", id="needs no right to execute"),
    ],
)
def test_a_shebang_chooses_the_interpreter(name, script):
    run = run_once(name, shell=script, stdin="fed\n")
    assert (run.state, log(run)) == ("succeeded", "fed\n")


def test_a_shebang_wins_over_the_interpreter_key_with_a_warning_and_leaves_no_file(cluster, name, capsys):
    cluster.apply(f'[jobs.{name}]\ninterpreter = "/bin/false"\nshell = "#!/bin/bash\\necho $0"')
    assert "shebang names /bin/bash" in capsys.readouterr().err
    run = ended(operations.run_now(cluster.jobs()[name], ACTOR))
    assert run.state == "succeeded"
    assert not (cluster.folder / log(run).strip()).exists()


@pytest.mark.parametrize("keys", [{"shell": "#!/no/zsh\ntrue"}, {"shell": "true", "interpreter": "/no/zsh"}])
def test_a_missing_interpreter_is_named(name, keys):
    run = run_once(name, **keys)
    assert (run.state, "cannot run its interpreter /no/zsh" in run.message) == ("failed", True)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_python_job_may_use_process_pools(name, method):
    run = run_once(name, python="spread", params={"method": method})
    assert (run.state, run.message, log(run)) == ("succeeded", "[1, 2] [3, 4]", "")


def test_a_jobs_forked_children_have_database_connections_of_their_own(name):
    assert run_once(name, python="spread_queries").message == "False True True"


@pytest.mark.parametrize("how", [*soiling.UNDONE, *soiling.LASTING])
def test_what_a_python_job_does_to_its_process_does_not_reach_the_next(name, how):
    before = run_once(name, python="look")
    assert run_once(name, python="soil", params={"how": how}).state == "succeeded"
    after = run_once(name, python="look")
    assert (after.state, log(after)) == ("succeeded", log(before))
    assert (after.message == before.message) == (how in soiling.UNDONE)


def chain_of(name, *steps):
    for index, keys in enumerate(steps):
        catalog.define(f"{name}{index}", {"order": True, **keys})
    define("chains", name, steps=[{"job": f"{name}{index}"} for index in range(len(steps))])


def finished(order):
    wait_for(lambda: Order.objects.filter(pk=order.pk, state__in=["done", "failed"]).exists())
    return Order.objects.get(pk=order.pk)


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        ({"blob": LARGE}, "'blob' takes 200,0.. bytes, and a shell job's limit is 130,000"),
        ({"blob": "é" * 70_000}, "'blob' takes 140,0.. bytes"),
        ({f"p{n}": "x" * (100_000 + n) for n in range(9)}, "together.* limit is 800,000.*'p8'"),
    ],
    ids=["one", "bytes", "sum"],
)
def test_what_is_too_large_for_a_shell_is_refused_on_entry(name, values, fault):
    for key in ("params", "env"):
        with pytest.raises(InvalidError, match=f"{key}: .*{fault}"):
            catalog.define(name, {"shell": "true", key: values})
    with pytest.raises(InvalidError, match=fault):
        operations.run_now(catalog.define(name, {"shell": "true"}), ACTOR, params=values)
    chain_of(name, {"python": "inflate"}, {"shell": "true"})
    with pytest.raises(InvalidError, match=f"step {name}1.*{fault}"):
        orders.add(name, params=values)


def test_a_shell_takes_values_up_to_the_limits_and_python_larger_ones(name):
    params = {f"p{n}": "x" * (130_000 - len("HOROLOG_PARAM_P0=")) for n in range(6)}
    assert run_once(name, shell="env | wc -c", params=params).state == "succeeded"
    assert run_once(name, python="inflate", params={"blob": LARGE}).state == "succeeded"
    chain_of(name, {"shell": "true"}, {"python": "inflate"}, {"python": "inflate"})
    assert finished(orders.add(name)).params == {"blob": LARGE}
    assert finished(orders.add(name, step=f"{name}1", params={"other": LARGE})).state == "done"


@pytest.mark.parametrize(
    ("first", "fault"),
    [
        ({"python": "inflate"}, "'blob' takes 200,019 bytes"),
        ({"shell": "printf blob=%0200000d 0 > $HOROLOG_RETURN_FILE"}, "'blob' takes 200,019 bytes"),
        ({"shell": "printf blob=%02000000d 0 > $HOROLOG_RETURN_FILE"}, "larger than 1,000,000 bytes"),
    ],
    ids=["python", "shell", "huge"],
)
def test_a_step_that_returns_too_much_fails_only_its_order(cluster, name, first, fault):
    chain_of(name, first, {"shell": "true"})
    order = finished(orders.add(name))
    assert (order.state, order.step, order.params) == ("failed", f"{name}0", {})
    assert fault in order.reason
    assert cluster.jobs()[f"{name}0"].state == "active"


def test_a_large_parameter_that_was_stored_earlier_fails_only_its_order(cluster, name):
    chain_of(name, {"shell": "true"})
    cluster.call("jobs", "pause", f"{name}0")
    large, small = orders.add(name), orders.add(name)
    Run.objects.filter(order=large).update(params={"blob": LARGE})
    cluster.call("jobs", "resume", f"{name}0")
    assert "'blob' takes 200,019 bytes" in finished(large).reason
    assert (finished(large).state, finished(small).state) == ("failed", "done")
    assert cluster.jobs()[f"{name}0"].state == "active"
