"""A worker's writer is killed or frozen, and no run notices."""

import signal
import time

import pytest

from tests.faults import anatomy
from tests.faults.staging import HELD_PYTHON, HELD_SHELL, LEASE, SETTINGS, Stage
from tests.faults.workload import PYTHON
from tests.rig.waiting import wait_for

SLOTS = 12
#: Long enough that a busy machine replaces a frozen writer in time.
LONGER_LEASE = 2 * LEASE


@pytest.fixture(scope="module")
def stage(make_cluster):
    imports = f"{SETTINGS['HOROLOG_IMPORTS']},tests.faults.hanging"
    env = SETTINGS | {"HOROLOG_LEASE_SECONDS": str(LONGER_LEASE), "HOROLOG_IMPORTS": imports}
    with make_cluster("postgresql", env=env) as cluster:
        stage = Stage(cluster)
        stage.worker = cluster.start_worker(concurrency=SLOTS)
        yield stage


def writer(stage):
    return wait_for(lambda: anatomy.writers(stage.worker))[0]


def test_many_running_jobs_share_a_few_connections(stage):
    runs = stage.start(**{f"many{number}": HELD_SHELL for number in range(SLOTS)})
    name = stage.cluster.database_url.rpartition("/")[2]
    with stage.cluster.postgres.connect() as observer:
        query = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND backend_type = 'client backend'"
        [with_ours] = observer.execute(query, [name]).fetchone()
    stage.release(*runs)
    assert with_ours - 1 <= 8


def test_running_jobs_outlive_a_writer_that_is_killed_and_one_that_is_frozen(stage):
    runs = stage.start(shell=HELD_SHELL, python=HELD_PYTHON)
    for number in (signal.SIGKILL, signal.SIGSTOP):
        (former := writer(stage)).send_signal(number)
        wait_for(lambda former=former: not former.is_running(), what="the writer to be replaced")
    time.sleep(LONGER_LEASE)
    assert all(map(stage.is_alive, runs))
    stage.release(*runs)
    assert {stage.ended(run).state for run in runs} == {"succeeded"}


def test_a_writer_that_dies_between_its_commits_loses_and_doubles_nothing(stage):
    stage.define(quick=PYTHON | {"max_instances": 100})
    runs = []
    for _ in range(5):
        runs += [stage.ask("quick") for _ in range(10)]
        stage.started(runs[-10])
        anatomy.send([writer(stage)], signal.SIGKILL)
    assert {stage.ended(run).state for run in runs} == {"succeeded"}
    assert sorted(start["run"] for start in stage.starts("quick")) == [run.pk for run in runs]


def test_a_writer_whose_commits_hang_is_replaced(stage):
    stage.define(once=PYTHON)
    former = writer(stage)
    stage.journal.raise_flag(f"hang-{former.pid}")
    assert stage.ended(stage.ask("once")).state == "succeeded"
    assert not former.is_running()
    assert "in hang_if_asked" in stage.worker.output()
