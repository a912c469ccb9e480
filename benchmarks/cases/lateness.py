"""50 jobs due at each full second: from the due time to the job's first line, once the worker is warm."""

import math
import time
from collections.abc import Iterator
from functools import partial
from statistics import median, quantiles

from benchmarks import ticking
from benchmarks.bench import Bench, sleep_until, start_horolog
from benchmarks.report import Row, under

CONCURRENCY = 8  # as `up` starts it
WARMING_SECONDS, WATCHED_SECONDS = 4, 12


def run(bench: Bench) -> Iterator[Row]:
    count = bench.size(50)
    work = f"{count} jobs due each second, lateness"
    late = bench.medians({work: partial(_lateness, bench, count)})[work]
    yield under(f"{work}: median", late["median"], 0.06)
    yield under(f"{work}: 99th percentile", late["p99"], 0.5)


def _lateness(bench: Bench, count: int) -> dict[str, float]:
    with bench.cluster() as cluster:
        start_horolog(cluster, CONCURRENCY)
        ticking.store(count)
        first = math.ceil(time.time()) + WARMING_SECONDS
        seconds = range(first, first + bench.size(WATCHED_SECONDS))
        sleep_until(seconds.stop)
        late = ticking.lateness(cluster, count, seconds)
    return {"median": median(late), "p99": quantiles(late, n=100, method="inclusive")[-1]}
