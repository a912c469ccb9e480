"""100,000 jobs due at one instant, against Horolog's own time for 10,000."""

from collections.abc import Iterator

from benchmarks import bursts
from benchmarks.bench import Bench
from benchmarks.report import Row, growth


def run(bench: Bench) -> Iterator[Row]:
    small, large = (bursts.shapes(bursts.HOROLOG, bench.size(jobs)) for jobs in (10_000, 100_000))
    times = bursts.measure(bench, small + large)
    for few, many in zip(small, large, strict=True):
        yield growth(many.work, times[many], f"{few.jobs:,} jobs", times[few], 12)
