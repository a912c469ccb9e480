"""PostgreSQL or Redis goes down or freezes, for longer than a lease."""

import time

import pytest
from django.db import connection
from django.utils import timezone

from tests.faults import jobs
from tests.faults.staging import HELD_PYTHON, HELD_SHELL, LEASE, SETTINGS, Stage
from tests.faults.workload import PYTHON
from tests.rig.servers import Postgres
from tests.rig.waiting import wait_for


@pytest.fixture(scope="module")
def stage(make_cluster):
    with Postgres() as postgres, make_cluster("postgresql", postgres=postgres, env=SETTINGS) as cluster:
        cluster.start_beat(), cluster.start_worker(concurrency=6)
        stage = Stage(cluster)
        stage.define(pulse=PYTHON | {"schedule": "every 1s", "mode": "asap", "catch_up": "all"})
        yield stage


def wait_for_recovery(stage):
    since = timezone.now()
    wait_for(lambda: stage.cluster.runs("pulse", due_at__gt=since, state="succeeded"), what="work to resume")
    assert {run.state for run in stage.cluster.runs("pulse", due_at__lt=since)} == {"succeeded"}
    starts = stage.starts("pulse")
    assert len({start["due_at"] for start in starts}) == len(starts)
    assert all(process.alive for process in stage.cluster.processes)


@pytest.mark.parametrize(
    ("store", "fault", "cure"),
    [(store, *pair) for store in ("postgres", "redis") for pair in (("kill", "start"), ("freeze", "thaw"))],
)
def test_in_an_outage_jobs_go_on_and_time_out_and_their_outcomes_are_recorded(stage, store, fault, cure):
    server = getattr(stage.cluster, store)
    steady, finishing = stage.start(steady=HELD_SHELL, finishing=HELD_PYTHON)
    (hanging,) = stage.start(hanging=HELD_SHELL | {"timeout": LEASE, "stop_on_error": False})
    connection.close()

    getattr(server, fault)()
    try:
        stage.release(finishing)
        time.sleep(LEASE)
        wait_for(lambda: not stage.is_alive(hanging), what="the timeout")
        assert stage.is_alive(steady)
        cured_at = timezone.now()
    finally:
        getattr(server, cure)()

    wait_for_recovery(stage)
    stage.release(steady)
    outcomes = [stage.ended(run) for run in (steady, finishing, hanging)]
    assert [run.state for run in outcomes] == ["succeeded", "succeeded", "timed_out"]
    assert outcomes[1].finished_at < cured_at


def test_redis_restarting_three_times_under_load_with_a_message_unacknowledged(stage):
    jobs.unacknowledged_task.delay()
    wait_for(lambda: stage.journal.read("fired"))
    for _ in range(3):
        stage.cluster.redis.kill()
        stage.cluster.redis.start()
        wait_for_recovery(stage)
