"""No-op Python runs through one worker, beside bare Celery and Celery with django-celery-results."""

from collections.abc import Iterator
from functools import partial

from benchmarks import draining
from benchmarks.bench import Bench
from benchmarks.report import Row, per_second, speed

BARE, WITH_RESULTS = "bare Celery", "django-celery-results"
#: One process for each core, and as many as `up` starts.
CONCURRENCIES = (draining.CONCURRENCY, 8)


def run(bench: Bench) -> Iterator[Row]:
    for concurrency in CONCURRENCIES:
        work = f"No-op runs through a worker of {concurrency}, recorded"
        peers = {BARE: 0.4, WITH_RESULTS: 1} if bench.with_peers else {}
        trials = {work: partial(draining.horolog, bench, concurrency)}
        for peer in peers:
            trials[f"{peer}, {concurrency}"] = partial(
                draining.celery, bench, concurrency, peer == WITH_RESULTS
            )
        ours, *others = bench.medians(trials).values()
        if not others:
            yield Row(work, per_second(ours))
        for (peer, least), theirs in zip(peers.items(), others, strict=True):
            yield speed(work, per_second(ours), peer, per_second(theirs), ours / theirs, least)
