"""No-op Python runs through one worker, beside bare Celery and Celery with django-celery-results."""

from collections.abc import Iterator
from functools import partial

from benchmarks import draining
from benchmarks.bench import Bench
from benchmarks.report import Row, per_second, speed

WORK = "No-op runs through one worker, recorded"
BARE, WITH_RESULTS = "bare Celery", "django-celery-results"


def run(bench: Bench) -> Iterator[Row]:
    trials = {WORK: partial(draining.horolog, bench)}
    if not bench.with_peers:
        yield Row(WORK, per_second(bench.medians(trials)[WORK]))
        return
    trials |= {peer: partial(draining.celery, bench, peer == WITH_RESULTS) for peer in (BARE, WITH_RESULTS)}
    rates = bench.medians(trials)
    for peer, least in ((BARE, 0.25), (WITH_RESULTS, 1)):
        ours, theirs = rates[WORK], rates[peer]
        yield speed(WORK, per_second(ours), peer, per_second(theirs), ours / theirs, least)
