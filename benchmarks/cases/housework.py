"""How late a plain poller starts while the installation catches up on an outage, and while it prunes.

The poller is due every second, on the same queue and worker as the rest. Its worst start counts.
"""

import math
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks import history, stock, ticking
from benchmarks.bench import PATIENCE, Bench, expect, settle, start_horolog
from benchmarks.report import Row, under
from scheduling.models import Job, Run
from tests.rig.cluster import Cluster
from tests.rig.waiting import wait_for

MOST_LATE = 2
CONCURRENCY = 4
OUTAGE_MINUTES = 240
#: For how long the poller is watched once all that was missed has been planned, and is being worked off.
DRAINING_SECONDS = 15


def run(bench: Bench) -> Iterator[Row]:
    pollers, runs = bench.size(400), bench.size(100_000, least=3000)
    trials = {
        f"{pollers:,} pollers catch up on four hours": partial(_catch_up, bench, pollers),
        f"{runs:,} runs of one job are pruned": partial(_prune, bench, runs),
    }
    for work, worst in bench.medians(trials).items():
        yield under(f"A poller's worst lateness while {work}", worst, MOST_LATE)


def _catch_up(bench: Bench, pollers: int) -> float:
    first = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=OUTAGE_MINUTES)
    keys = {"python": "nothing", "schedule": "every 1m", "start_at": first, "catch_up": "all"}
    with bench.cluster() as cluster:
        stock.store({f"job-{number}": keys | {"params": {"number": number}} for number in range(pollers)})
        jobs = Job.objects.filter(name__startswith="job-")

        def catch_up() -> None:
            jobs.update(next_due_at=first, accounted_until=first, created_at=first)
            behind = jobs.filter(next_due_at__lte=first + timedelta(minutes=OUTAGE_MINUTES))
            wait_for(lambda: not behind.exists(), PATIENCE, what="the outage to be planned", every=0.5)
            time.sleep(DRAINING_SECONDS)

        worst = _worst_lateness(cluster, catch_up)
        of_outage = Run.objects.filter(job__in=jobs, due_at__lt=first + timedelta(minutes=OUTAGE_MINUTES))
        expect("runs for the outage", of_outage.count(), pollers * OUTAGE_MINUTES)
        return worst


def _prune(bench: Bench, runs: int) -> float:
    with bench.cluster() as cluster:
        stock.store({"job-0": {"python": "nothing", "keep_runs": 100}})
        history.add(1, runs)
        settle()
        # Ten failures are kept for each run that `keep_runs` asks for.
        left = Run.objects.filter(job__name="job-0")
        pruned = partial(wait_for, lambda: left.count() <= 1100, PATIENCE, what="the pruning", every=1)
        return _worst_lateness(cluster, pruned)


def _worst_lateness(cluster: Cluster, work: Callable[[], object]) -> float:
    start_horolog(cluster, CONCURRENCY)
    # In the default mode, a run that is a second late gives way to the next one, and has no start to measure.
    ticking.store(1, mode="asap")
    began = math.ceil(time.time()) + 1
    work()
    return max(ticking.lateness(cluster, 1, range(began, max(int(time.time()), began) + 1)))
