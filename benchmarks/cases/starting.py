"""Jobs due at one instant, until the first and the last has started, beside Procrastinate and DBOS.

All three are idle before that instant, with their schedules loaded, and all keep a record of each run.
"""

import math
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from benchmarks import jobs, peers
from benchmarks.bench import PATIENCE, Bench, WrongResultError, expect, sleep_until, start_horolog
from benchmarks.peers import noting
from benchmarks.report import Row, seconds, speed, under
from scheduling.models import Run, RunState
from tests.rig.cluster import Cluster
from tests.rig.waiting import wait_for

CONCURRENCY = 32
HOROLOG = "Horolog"
#: How many times as fast as each peer Horolog is to be.
TARGETS = {"Procrastinate": 2, "DBOS": 2}
#: The time that each gets to start and load its schedules: seconds, and further seconds for each job.
HOROLOG_LEAD, PEER_LEAD = (5, 0.0007), (8, 0.002)
PYTHON, SHELL = "Python", "shell"


def run(bench: Bench) -> Iterator[Row]:
    for full, kind in ((1000, PYTHON), (10_000, PYTHON), (1000, SHELL)):
        count = bench.size(full)
        work = f"{count:,} {kind} jobs due at once, until the"
        trials = {HOROLOG: partial(_horolog, bench, count, kind)}
        if bench.with_peers:
            trials |= {peer: partial(_peer, bench, peer, count, kind) for peer in TARGETS}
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


def _horolog(bench: Bench, count: int, kind: str) -> dict[str, float]:
    """The jobs are applied from a file to a running installation, and nothing else is done for them."""
    with bench.cluster() as cluster:
        start_horolog(cluster, CONCURRENCY)
        moment = datetime.fromtimestamp(due := _after(HOROLOG_LEAD, count), UTC)
        work = (
            'python = "note"' if kind == PYTHON else f"shell = '{noting.SCRIPT.format('$HOROLOG_JOB', due)}'"
        )
        keys = f'{work}, schedule = "{moment.second} {moment.minute} {moment.hour} * * ?", timezone = "UTC"'
        cluster.apply("\n".join(f"jobs.job-{n} = {{ {keys}, params.number = {n} }}" for n in range(count)))
        times = _watch(cluster, count, due)
        succeeded = Run.objects.filter(state=RunState.SUCCEEDED)
        wait_for(lambda: succeeded.count() == count, what="the runs' records")
        return times


def _peer(bench: Bench, peer: str, count: int, kind: str) -> dict[str, float]:
    with bench.cluster() as cluster:
        arguments = map(str, (count, due := _after(PEER_LEAD, count), CONCURRENCY))
        command = [sys.executable, "-m", f"benchmarks.peers.for_{peer.lower()}", *arguments]
        env = {noting.BY_SHELL: "on"} if kind == SHELL else {}
        cluster.start(peer, command, env=env, ready_text=peers.READY).wait_ready()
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
