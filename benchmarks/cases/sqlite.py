"""What SQLite holds: the bursts and the no-op runs, measured as on PostgreSQL. There is no target."""

from collections.abc import Iterator
from functools import partial

from benchmarks import bursts, draining
from benchmarks.bench import Bench
from benchmarks.report import Row, per_second, seconds

WORK = "On SQLite: no-op runs through one worker, recorded"


def run(bench: Bench) -> Iterator[Row]:
    wanted = [bursts.Burst(bursts.ON_SQLITE, bench.size(jobs), kinds=1) for jobs in (1000, 10_000)]
    for burst, taken in bursts.measure(bench, wanted).items():
        yield Row(f"On SQLite: {burst.work}", seconds(taken))
    yield Row(WORK, per_second(bench.medians({WORK: partial(draining.horolog, bench, sqlite=True)})[WORK]))
