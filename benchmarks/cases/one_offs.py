"""Beat, the pages and `scheduling.run` with 100,000 one-offs that wait, against one.

They all belong to one of 1,000 jobs. That job has a schedule too, and is part of the burst.
"""

import math
import time
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from statistics import median

from django.utils import timezone

import scheduling
from benchmarks import history, stock
from benchmarks.bench import QUEUE, Bench, cpu_seconds, expect, settle, sleep_until, start_beat, wait_for_node
from benchmarks.cases import pages
from benchmarks.report import Row, growth, of_a_core, seconds
from scheduling.models import Job, Node, Run
from tests.rig.cluster import Cluster
from tests.rig.waiting import wait_for

IDLE, CALLS, WATCHED_SECONDS = "Idle Beat with its database", 25, 10


def run(bench: Bench) -> Iterator[Row]:
    many = bench.size(100_000)
    before, after = bench.medians({f"{n:,} one-offs": partial(_trial, bench, n) for n in (1, many)}).values()
    for work in after:
        unit = of_a_core if work == IDLE else seconds
        yield growth(f"{work}, {many:,} one-offs waiting", after[work], "one", before[work], 1.3, unit)


def _trial(bench: Bench, count: int) -> dict[str, float]:
    with pages.visitor(bench, bench.size(1000)) as (web, cluster):
        tomorrow = timezone.now() + timedelta(days=1)
        history.copy_one_off(scheduling.run("job-1", at=tomorrow), count)
        expect("waiting runs", Run.objects.waiting().count(), count)
        settle()
        figures = pages.visit(web, cluster, job="job-1")
        figures["`scheduling.run`"] = median(_call(number) for number in range(CALLS))
        return figures | _beat(bench, cluster)


def _call(number: int) -> float:
    began = time.perf_counter()
    scheduling.run("job-1", at=timezone.now() + timedelta(days=1), key=f"new-{number}")
    return time.perf_counter() - began


def _beat(bench: Bench, cluster: Cluster) -> dict[str, float]:
    beat = start_beat(cluster)
    wait_for_node(Node.Role.BEAT)
    time.sleep(1)
    used = cpu_seconds(beat, bench.postgres)
    time.sleep(watched := bench.size(WATCHED_SECONDS))
    idle = (cpu_seconds(beat, bench.postgres) - used) / watched
    stock.make_due(due := math.ceil(time.time() + 2), kinds=1)
    active = Job.objects.filter(state="active").count()
    sleep_until(due)
    with cluster.redis.client() as broker:
        wait_for(lambda: broker.llen(QUEUE) >= active, what="the last message", every=0.005)
    return {IDLE: idle, "A burst of 1,000 into the broker": time.time() - due}
