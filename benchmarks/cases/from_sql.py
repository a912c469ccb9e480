"""Scheduling from SQL: from a call's commit to its job, with few rows in `cron.job` and with many.

A call's figure is the slowest of several tries.
"""

import time
from collections.abc import Iterator

import psycopg

from benchmarks.bench import Bench, start_beat, wait_for_node
from benchmarks.report import Row, per_second, under
from scheduling.models import CronRow, Node
from tests.rig.waiting import wait_for

TRIES = 5
SCHEDULE = "SELECT count(cron.schedule('0 0 1 1 *', 'VACUUM')) FROM generate_series(1, %s)"


def run(bench: Bench) -> Iterator[Row]:
    url = bench.postgres.create_database()
    with bench.cluster() as cluster, psycopg.connect(url, autocommit=True) as session:
        cluster.env["HOROLOG_CONNECTION_SHOP"] = url
        cluster.cli("cron", "install", "shop").check_returncode()
        start_beat(cluster)
        wait_for_node(Node.Role.BEAT)
        for count in (bench.size(100), bench.size(10_000)):
            yield Row(f"{count:,} calls in one transaction", per_second(count / _delay(session, count)))
            slowest = max(_delay(session, 1) for _ in range(TRIES))
            yield under(f"A call from SQL after {count:,} others: until its job exists", slowest, 2)


def _delay(session: psycopg.Connection, calls: int) -> float:
    wanted = CronRow.objects.count() + calls
    session.execute(SCHEDULE, [calls])
    began = time.perf_counter()
    wait_for(lambda: CronRow.objects.count() == wanted, deadline=600)
    return time.perf_counter() - began
