"""Runs that wait: behind a class with two slots, of one job and of many jobs, and for one lock.

The same number of runs is measured twice: with few more behind them, and with thousands. CPU is that of
Beat, the worker, PostgreSQL and Redis together. Meanwhile a few jobs of another class are due every second.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks import jobs, stock, ticking
from benchmarks.bench import PATIENCE, Bench, cpu_seconds, expect, settle, start_beat, start_worker
from benchmarks.report import Row, growth
from scheduling.models import Job, Reason, Run, RunState
from scheduling.operations import backfill
from tests.rig.cluster import Cluster
from tests.rig.waiting import wait_for

WARMING, TICKING = 50, 3
#: "Does not grow" and "not delayed", with room for noise.
MOST_GROWTH, NOT_LATE = 1.3, 0.1
KEYS = {"python": "note", "process_class": stock.NARROW}


class Shape(NamedTuple):
    name: str
    #: Starts a cluster in which so many runs are about to wait.
    fill: Callable[[Bench, int], AbstractContextManager[Cluster]]
    slots: int
    #: How many runs are measured, and how many more wait behind them in the small and the large trial.
    measured: int
    few: int
    many: int


def run(bench: Bench) -> Iterator[Row]:
    in_class, for_lock = partial(_many_jobs, **KEYS), partial(_many_jobs, python="note", locks=stock.LOCK)
    for shape in (
        Shape("of one job", _one_job, stock.SLOTS, 600, 0, 5000),
        Shape("of as many jobs", in_class, stock.SLOTS, 600, 0, 5000),
        Shape("for one lock", for_lock, 1, 100, 50, 10_000),
    ):
        waiting, base = bench.size(shape.many), "small backlog"
        trials = {
            f"{more:,} more runs {shape.name}": partial(_work, bench, shape, more)
            for more in (shape.few, waiting)
        }
        small, large = bench.medians(trials).values()
        work = f"{waiting:,} waiting runs {shape.name}"
        yield growth(f"{work}: time per run", large["time"], base, small["time"], MOST_GROWTH)
        yield growth(f"{work}: CPU per run", large["cpu"], base, small["cpu"], MOST_GROWTH)
        late = growth(f"{work}: another class's lateness", large["late"], base, small["late"], MOST_GROWTH)
        yield late._replace(
            target=f"{late.target}, or under {NOT_LATE:g} s", holds=late.holds or large["late"] < NOT_LATE
        )


@contextmanager
def _one_job(bench: Bench, runs: int) -> Iterator[Cluster]:
    now = datetime.now(UTC).replace(microsecond=0)
    first = now - timedelta(hours=runs - 0.5)
    keys = {"schedule": "every 1h", "start_at": first, "max_instances": stock.SLOTS, "max_backlog": runs}
    with bench.cluster() as cluster:
        start_beat(cluster)
        stock.store({"job-0": KEYS | keys})
        backfill.start(Job.objects.get(), first, now, stock.ACTOR)
        yield cluster


@contextmanager
def _many_jobs(bench: Bench, runs: int, **keys: str) -> Iterator[Cluster]:
    with bench.cluster(stock.template(bench, runs, sqlite=False, **keys)) as cluster:
        start_beat(cluster)
        stock.make_due(math.ceil(time.time()), kinds=1)
        yield cluster


def _work(bench: Bench, shape: Shape, more: int) -> dict[str, float]:
    measured = bench.size(shape.measured, least=60)
    total = WARMING + measured + more
    with shape.fill(bench, total) as cluster:
        in_line = Run.objects.filter(finished_at=None).exclude(reason=Reason.NEW)
        wait_for(lambda: in_line.count() == total, PATIENCE, what="every run to be in line", every=0.2)
        expect("queued runs", Run.objects.filter(state=RunState.QUEUED).count(), shape.slots)
        ticking.store(TICKING)
        settle()
        start_worker(cluster, 2 * stock.SLOTS)

        def after(runs: int) -> tuple[list[jobs.Start], float]:
            wait_for(lambda: len(jobs.starts(cluster.folder, "job-")) >= runs, PATIENCE, what=f"{runs} runs")
            return jobs.starts(cluster.folder, "job-"), cpu_seconds(
                bench.postgres, cluster.redis, *cluster.processes
            )

        (before, cpu_before), (starts, cpu) = after(WARMING), after(WARMING + measured)
        runs, began, ended = len(starts) - len(before), before[-1].at, starts[-1].at
        late = ticking.lateness(
            cluster, TICKING, range(math.ceil(began), max(int(ended), math.ceil(began)) + 1)
        )
        expect("different runs", len({start[:2] for start in starts}), len(starts))
        succeeded = Run.objects.filter(job__name__startswith="job-", state=RunState.SUCCEEDED)
        wait_for(lambda: succeeded.count() >= len(starts), what="the runs' records")
    return {"time": (ended - began) / runs, "cpu": (cpu - cpu_before) / runs, "late": median(late)}
