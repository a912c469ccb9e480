"""Jobs due at one instant, until the first and the last has started, beside Procrastinate and DBOS.

All three are idle before that instant, with their schedules loaded, and all keep a record of each run.
"""

import math
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks import jobs, peers, stock
from benchmarks.bench import PATIENCE, Bench, WrongResultError, expect, sleep_until, start_horolog
from benchmarks.report import Row, seconds, speed, under
from scheduling.models import Run, RunState
from tests.rig.cluster import Cluster
from tests.rig.waiting import wait_for

CONCURRENCY = 32
HOROLOG = "Horolog"
#: How many times as fast as each peer Horolog is to be.
TARGETS = {"Procrastinate": 1, "DBOS": round(1 / 1.2, 2)}
#: The time that each gets to start and load its schedules: seconds, and further seconds for each job.
HOROLOG_LEAD, PEER_LEAD = (3, 0.0003), (8, 0.002)


def run(bench: Bench) -> Iterator[Row]:
    for count in (bench.size(1000), bench.size(10_000)):
        work = f"{count:,} jobs due at once, until the"
        trials = {HOROLOG: partial(_horolog, bench, count)}
        if bench.with_peers:
            trials |= {peer: partial(_peer, bench, peer, count) for peer in TARGETS}
        medians = bench.medians({f"{name}, {work} last start": trial for name, trial in trials.items()})
        ours, *others = medians.values()
        yield under(f"{work} first has started", ours["first"], 0.15)
        if not others:
            yield Row(f"{work} last has started", seconds(ours["last"]))
        for (peer, least), theirs in zip(TARGETS.items(), others, strict=False):
            times, ratio = (
                (seconds(ours["last"]), peer, seconds(theirs["last"])),
                theirs["last"] / ours["last"],
            )
            yield speed(f"{work} last has started", *times, ratio, least)


def _horolog(bench: Bench, count: int) -> dict[str, float]:
    with bench.cluster(stock.template(bench, count, sqlite=False, python="note")) as cluster:
        start_horolog(cluster, CONCURRENCY)
        stock.make_due(due := _after(HOROLOG_LEAD, count), kinds=1)
        times = _watch(cluster, count, due)
        succeeded = Run.objects.filter(state=RunState.SUCCEEDED)
        wait_for(lambda: succeeded.count() == count, what="the runs' records")
        return times


def _peer(bench: Bench, peer: str, count: int) -> dict[str, float]:
    with bench.cluster() as cluster:
        arguments = map(str, (count, due := _after(PEER_LEAD, count), CONCURRENCY))
        command = [sys.executable, "-m", f"benchmarks.peers.for_{peer.lower()}", *arguments]
        cluster.start(peer, command, ready_text=peers.READY).wait_ready()
        return _watch(cluster, count, due)


def _after(lead: tuple[float, float], count: int) -> int:
    return math.ceil(time.time() + lead[0] + lead[1] * count)


def _watch(cluster: Cluster, count: int, due: int) -> dict[str, float]:
    if time.time() > due - 2:
        raise WrongResultError("the schedules were not loaded in time")
    sleep_until(due)
    noted = cluster.folder / "starts"
    wait_for(lambda: noted.exists() and noted.read_bytes().count(b"\n") >= count, PATIENCE, every=0.25)
    starts = jobs.starts(cluster.folder)
    expect("starts, and different jobs", (len(starts), len({each.name for each in starts})), (count, count))
    expect("their due times", {each.due for each in starts}, {due})
    return {"first": min(each.at for each in starts) - due, "last": max(each.at for each in starts) - due}
