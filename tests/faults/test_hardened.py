"""The promise holds on servers whose settings are not the usual ones."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest
from django.db import connection
from django.utils import timezone

from scheduling.db import sql, timeouts
from scheduling.models import Run
from tests.faults.staging import HELD_SHELL, SETTINGS, Stage
from tests.rig import standing_in
from tests.rig.brokers import PgBouncer
from tests.rig.orm import using_database
from tests.rig.servers import Redis, RestrictedRedis
from tests.rig.waiting import DEADLINE, wait_for
from workers.beat.rescuer import Rescuer

WAITING = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@pytest.fixture
def snapshots(pg_cluster):
    with pg_cluster.postgres.connect() as server:
        setting = "default_transaction_isolation = 'repeatable read'"
        server.execute(f"ALTER DATABASE {pg_cluster.database_name} SET {setting}")
    connection.close()
    return pg_cluster


@pytest.mark.parametrize("session", ["a command's", "a worker's", "a worker's, behind a pooler"])
def test_one_of_two_racing_claims_gets_an_exclusive_lock_under_repeatable_read(snapshots, session):
    def claim(run):
        own = connection if session == "a command's" else timeouts.limited_connection(DEADLINE)
        with closing(own), nullcontext() if own is connection else timeouts.using(own):
            return standing_in.claim(run)

    stage = Stage(snapshots)
    snapshots.apply("""
        locks.ledger = {}
        jobs.a = { shell = "true", locks = ["ledger"] }
        jobs.b = { shell = "true", locks = ["ledger"] }
    """)
    for name in "ab":
        stage.ask(name)
    Run.objects.update(state="queued", queue="default", line="", reason="", placed_at=timezone.now())
    runs, is_pooled = snapshots.runs(), "pooler" in session
    with (
        PgBouncer(options={"postgres": snapshots.postgres}) if is_pooled else nullcontext() as pooler,
        using_database(pooler.url(snapshots.database_name)) if is_pooled else nullcontext(),
        snapshots.postgres.connect(snapshots.database_name) as holder,
        snapshots.postgres.connect(snapshots.database_name) as observer,
        ThreadPoolExecutor() as threads,
    ):
        with holder.transaction():  # so that both have begun before either counts
            holder.execute("SELECT FROM scheduling_lock FOR UPDATE")
            claims = threads.map(claim, runs)
            wait_for(lambda: observer.execute(WAITING).rowcount == 2)
        assert sum(map(bool, claims)) == 1
    assert len(snapshots.runs(state="running")) == 1


def test_a_projects_own_transactions_keep_the_servers_level(snapshots):
    with sql.atomic():
        assert sql.execute("SELECT current_setting('transaction_isolation')") == [("read committed",)]
    assert sql.execute("SELECT current_setting('transaction_isolation')") == [("repeatable read",)]


def test_a_dead_workers_run_is_lost_on_a_redis_that_refuses_info(make_cluster):
    with RestrictedRedis() as redis, make_cluster(redis=redis, env=SETTINGS) as cluster:
        stage, worker = Stage(cluster), cluster.start_worker(concurrency=1)
        cluster.start_beat()
        [run] = stage.start(long=HELD_SHELL)
        worker.kill()
        assert stage.ended(run).state == "lost"
        with redis.client() as client:
            assert client.acl_log() == []


def test_a_restart_of_a_redis_that_keeps_its_keys_starts_the_count_of_silence_again(make_cluster):
    lease, env = 1, SETTINGS | {"HOROLOG_LEASE_SECONDS": "1"}
    with Redis(options={"appendonly": "yes"}) as redis, make_cluster(redis=redis, env=env) as cluster:
        stage, rescuer = Stage(cluster), Rescuer()
        stage.define(job={"shell": "true"})
        assert standing_in.admit(stage.ask("job"))
        rescuer(timezone.now())
        time.sleep(lease)
        redis.restart()
        rescuer(timezone.now())
        assert cluster.runs(state="running")
        wait_for(lambda: rescuer(timezone.now()) or cluster.runs(state="lost"))
