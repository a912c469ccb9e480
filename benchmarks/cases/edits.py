"""With 100,000 jobs stored: from the beginning of an edit, or of "run now", to the job's first line.

A figure is the slowest of several tries. Due times are whole seconds, so an edit begins just before one and
makes the job due every second.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import jobs, stock
from benchmarks.bench import Bench, expect, sleep_until, start_horolog
from benchmarks.report import Row, under
from scheduling import catalog, operations
from scheduling.models import Job
from tests.rig.cluster import Cluster
from tests.rig.waiting import wait_for

TRIES = 3
BEFORE_THE_SECOND = 0.05


def run(bench: Bench) -> Iterator[Row]:
    count = bench.size(100_000, least=2 * TRIES * bench.repeats + 1)
    names = (f"job-{number}" for number in itertools.count())
    with bench.cluster(stock.template(bench, count, sqlite=False)) as cluster:
        start_horolog(cluster, concurrency=2)
        delay(cluster, next(names), _run_now)  # the worker is ready once it has run something

        def slowest(act: Callable[[Job], None]) -> float:
            return max(delay(cluster, next(names), act) for _ in range(TRIES))

        acts = {"An edit": edit, '"Run now"': _run_now}
        times = bench.medians(
            {f"{name}, {count:,} jobs": partial(slowest, act) for name, act in acts.items()}
        )
        expect("stored jobs", Job.objects.count(), count)
    yield from (under(f"{work}: until the first line", taken, 1) for work, taken in times.items())


def edit(job: Job) -> None:
    catalog.define(job.name, {"python": "note", "schedule": "every 1s"})


def _run_now(job: Job) -> None:
    operations.run_now(job, stock.ACTOR)


def delay(cluster: Cluster, name: str, act: Callable[[Job], None]) -> float:
    job = catalog.define(name, {"python": "note"})
    sleep_until(math.ceil(time.time() + 2 * BEFORE_THE_SECOND) - BEFORE_THE_SECOND)
    began = time.time()
    act(job)
    first, *_ = wait_for(lambda: jobs.starts(cluster.folder, f"{name} "), what="the job's first line")
    operations.pause(job, stock.ACTOR)
    return first.at - began
