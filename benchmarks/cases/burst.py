"""10,000 jobs due at one instant, beside RedBeat and APScheduler; 1,000 beside django-celery-beat."""

from collections.abc import Iterator

from benchmarks import bursts
from benchmarks.bench import Bench
from benchmarks.bursts import APSCHEDULER, DATABASE_BEAT, HOROLOG, REDBEAT, shapes
from benchmarks.report import Row, seconds, speed

TARGETS = {REDBEAT: 3, APSCHEDULER: 6, DATABASE_BEAT: 10}


def run(bench: Bench) -> Iterator[Row]:
    many, few = bench.size(10_000), bench.size(1000)
    ours = [*shapes(HOROLOG, many), *shapes(HOROLOG, few)]
    if not bench.with_peers:
        yield from (Row(burst.work, seconds(taken)) for burst, taken in bursts.measure(bench, ours).items())
        return
    others = [*shapes(REDBEAT, many), *shapes(APSCHEDULER, many)]
    # django-celery-beat can be due only on a full minute, so Horolog's turns fill the time between its two.
    first, second = shapes(DATABASE_BEAT, few)
    times = bursts.measure(bench, [first, *ours, second, *others])
    for peer in (*others, first, second):
        taken, theirs = times[peer._replace(scheduler=HOROLOG)], times[peer]
        name = peer.scheduler
        yield speed(peer.work, seconds(taken), name, seconds(theirs), theirs / taken, TARGETS[name])
