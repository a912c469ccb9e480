"""Modes, caps and queues, with a real Beat and two workers. The jobs themselves note when they run."""

import os
from datetime import datetime, timedelta

from scheduling import catalog, operations
from scheduling.access.audit import Actor
from tests.rig.cluster import wait_for
from tests.workers import jobs
from tests.workers.conftest import ENV, ended, listed, log, run_once

ACTOR = Actor.local("python")
SECOND = timedelta(seconds=1)


def most_at_once(path):
    running = most = 0
    for line in path.read_text().split():
        running += 1 if line == "+" else -1
        most = max(most, running)
    return most


def test_each_mode_gives_its_start_pattern(two_workers):
    """The first run of each job lasts until the test ends it; with `slow`, every run does."""
    cluster, gate = two_workers, two_workers.folder / "open"
    wait = f"until [ -e {gate} ]; do sleep 0.1; done"

    def started(name):
        return [datetime.fromisoformat(line) for line in (cluster.folder / name).read_text().split()]

    def finished(name):
        return cluster.runs(name, state="succeeded")

    for name, mode in [("single",) * 2, ("asap",) * 2, ("next",) * 2, ("fixed",) * 2, ("slow", "fixed")]:
        held = wait if name == "slow" else f"if mkdir {name}.first 2>/dev/null; then {wait}; fi"
        keys = {"shell": f"echo $HOROLOG_DUE_AT >> {name}; {held}", "schedule": "* * * * * *", "mode": mode}
        catalog.define(name, keys | {"cwd": str(cluster.folder)})
    wait_for(lambda: len(finished("fixed")) >= 3 and len(cluster.runs("asap", state="pending")) >= 3)
    wait_for(
        lambda: cluster.runs("slow", reason="max_instances") and cluster.runs("next", reason="max_instances")
    )
    assert [len(started(name)) for name in ("single", "asap", "next", "slow")] == [1, 1, 1, 4]

    gate.touch()
    wait_for(
        lambda: all(len(finished(name)) >= least for name, least in (("asap", 6), ("next", 2), ("slow", 5)))
    )
    for name in ("asap", "next", "fixed", "slow"):
        cluster.call("jobs", "pause", name)

    assert (len(started("single")), cluster.jobs()["single"].state) == (1, "finished")
    assert started("asap")[:6] == [started("asap")[0] + number * SECOND for number in range(6)]
    first, second = finished("next")[:2]
    skipped = cluster.runs("next", blocked_by_id=first.pk)[-1]
    assert second.due_at > (skipped.last_due_at or skipped.due_at)
    assert second.started_at >= first.finished_at
    assert sorted(started("fixed"))[:4] == [min(started("fixed")) + number * SECOND for number in range(4)]
    assert sorted(started("slow"))[4] > sorted(started("slow"))[3] + SECOND


def test_two_workers_never_exceed_a_cap(two_workers):
    folder = two_workers.folder
    script = (
        f"echo + >> {{0}}; until [ -e {folder}/go ]; do sleep 0.1; done; sleep 0.05; echo - >> {{0}}".format
    )
    two_workers.apply(
        "[classes.two]\nmax_processes = 2\n[locks.db]\n"
        + f'[jobs.three]\nshell = "{script(folder / "job")}"\nmax_instances = 3\n'
        + "".join(
            f'[jobs.c{n}]\nshell = "{script(folder / "class")}"\nprocess_class = "two"\n' for n in range(4)
        )
        + "".join(f'[jobs.l{n}]\nshell = "{script(folder / "lock")}"\nlocks = "db"\n' for n in range(3))
    )
    jobs = two_workers.jobs()
    names = ["three"] * 20 + ["c0", "c1", "c2", "c3"] * 4 + ["l0", "l1", "l2"] * 3
    runs = [operations.run_now(jobs[name], ACTOR) for name in names]
    caps = {"job": 3, "class": 2, "lock": 1}
    wait_for(
        lambda: all(
            (folder / name).exists() and most_at_once(folder / name) >= cap for name, cap in caps.items()
        )
    )
    (folder / "go").touch()
    assert {ended(run).state for run in runs} == {"succeeded"}
    assert {name: most_at_once(folder / name) for name in caps} == caps
    assert wait_for(lambda: not two_workers.redis.client().keys("horolog:slot:lock*"))


def test_a_class_runs_only_on_a_worker_of_its_queue(cluster):
    cluster.apply(
        '[classes.heavy]\nqueue = "big"\n[jobs.crunch]\nshell = "echo $WHERE"\nprocess_class = "heavy"'
    )
    cluster.start_beat()
    cluster.start_worker("default", 1, env=ENV | {"WHERE": "small"})
    cluster.call("jobs", "run", "crunch")
    assert run_once("light", shell="true").state == "succeeded"
    [waiting] = listed(cluster, "runs", "list", "--job", "crunch")
    assert (waiting["state"], waiting["message"]) == ("queued", "Waiting: no worker serves this queue (big).")
    cluster.start_worker("big", 1, env=ENV | {"WHERE": "big"})
    [run] = wait_for(lambda: cluster.runs("crunch", state="succeeded"))
    assert cluster.call("runs", "log", run.pk) == "big\n"


def test_a_new_definition_under_the_same_name_waits_for_the_running_one(two_workers, name):
    gate = two_workers.folder / name
    keys = {"max_instances": 2, "shell": f"until [ -e {gate} ]; do sleep 0.1; done; echo old"}
    old = operations.run_now(catalog.define(name, keys), ACTOR)
    wait_for(lambda: two_workers.runs(name, state="running"))
    new = operations.run_now(catalog.define(name, keys | {"shell": "echo new"}), ACTOR)
    assert wait_for(lambda: two_workers.runs(name, reason="old_definition")) == [new]
    gate.touch()
    assert ended(new).started_at >= ended(old).finished_at
    assert (log(old), log(new)) == ("old\n", "new\n")


def test_a_run_shows_a_job_that_was_not_visible_and_retires_a_temporary_one(two_workers):
    def shown():
        return {job["name"] for job in listed(two_workers, "jobs", "list")} & set(jobs)

    keys = {"shy": {"visible": "no"}, "hidden": {"visible": "never"}, "once": {"temporary": True}}
    jobs = {name: catalog.define(name, {"shell": "true", **more}) for name, more in keys.items()}
    assert shown() == {"once"}
    assert {ended(operations.run_now(job, ACTOR)).state for job in jobs.values()} == {"succeeded"}
    assert (shown(), len(listed(two_workers, "runs", "list", "--job", "once"))) == ({"shy"}, 1)


def test_a_priority_that_cannot_be_set_is_only_a_warning(sqlite_cluster):
    unprivileged = ["setpriv", "--bounding-set=-sys_nice"] if os.geteuid() == 0 else []
    sqlite_cluster.start_worker(concurrency=1, prefix=unprivileged)
    run = run_once("eager", shell="nice", priority="high")
    warning, nice = log(run).splitlines()
    assert (run.state, int(nice)) == ("succeeded", os.nice(0))
    assert "could not be set to nice -10" in warning


def test_a_run_waits_for_a_worker_that_has_its_code(make_cluster):
    with make_cluster("postgresql") as cluster:
        cluster.start_beat()
        cluster.start_worker()
        cluster.apply(f'[jobs.new]\npython = "{jobs.__name__}.added_by_a_deploy"')
        cluster.call("jobs", "run", "new")
        assert "is not registered" in wait_for(lambda: cluster.runs("new", reason="no_code"))[0].message
        cluster.start_worker(env=ENV)
        wait_for(lambda: cluster.runs("new", state="succeeded"))
        assert (len(cluster.runs("new")), cluster.jobs()["new"].state) == (1, "active")
