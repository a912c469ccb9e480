"""How soon a job starts after the one before it, and how wide batches, long ones and full folders grow."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise
from statistics import median

from django.utils import timezone

from benchmarks.bench import PATIENCE, Bench, expect, start_horolog
from benchmarks.report import Row, growth, under
from scheduling.models import Node, Order, Run, RunState
from tests.rig.cluster import Cluster
from tests.rig.waiting import wait_for

CONCURRENCY = 8


def run(bench: Bench) -> Iterator[Row]:
    sizes: dict[str, tuple[int, Callable[[Cluster, int], dict[str, float]]]] = {
        "A fan-in of {:,}, from its due time to the last end": (1000, _fan_in),
        "A line of {:,}, from its due time to the last end": (100, _line),
        "A folder of {:,} files, until each has its order": (10_000, _folder),
    }
    for work, (full, trial) in sizes.items():
        counts = bench.size(full // 10), bench.size(full)
        small, large = bench.medians(
            {work.format(n): partial(_trial, bench, trial, n) for n in counts}
        ).values()
        yield growth(work.format(counts[1]), large["all"], f"{counts[0]:,}", small["all"], 12)
        if "gap" in large:
            most = 0.05 if trial is _line else 0.25
            yield under("The same: from the last end before a job to its start", large["gap"], most)
    work, count = "A follower of {:,} hourly due times: from the last one's end to its start", bench.size(744)
    [found] = bench.medians({work.format(count): partial(_trial, bench, _close, count)}).values()
    yield under(work.format(count), found["gap"], 0.05)
    work, count = "{:,} jobs that poll, between their tries: another job's lateness", bench.size(1000)
    [found] = bench.medians({work.format(count): partial(_trial, bench, _pollers, count)}).values()
    yield under(work.format(count), found["lateness"], 0.25)


def _trial(bench: Bench, trial: Callable[[Cluster, int], dict[str, float]], count: int) -> dict[str, float]:
    with bench.cluster() as cluster:
        start_horolog(cluster, CONCURRENCY)
        return trial(cluster, count)


def _fan_in(cluster: Cluster, count: int) -> dict[str, float]:
    *before, last = _batch(cluster, [*([[]] * count), list(range(count))])
    return {
        "all": _span(last.due_at, last.finished_at),
        "gap": min(_span(run.finished_at, last.started_at) for run in before),
    }


def _line(cluster: Cluster, count: int) -> dict[str, float]:
    runs = _batch(cluster, [[], *([number] for number in range(count - 1))])
    gaps = [_span(earlier.finished_at, later.started_at) for earlier, later in pairwise(runs)]
    return {"all": _span(runs[0].due_at, runs[-1].finished_at), "gap": median(gaps)}


def _batch(cluster: Cluster, before: list[list[int]]) -> list[Run]:
    """Run a batch once. Each job is given by the numbers of those that it comes after."""
    due = (timezone.now() + timedelta(seconds=2 + len(before) / 400)).replace(microsecond=0)
    keys = [
        f"after = {[f'job-{each}' for each in numbers]}"
        if numbers
        else f'schedule = "FREQ=DAILY", start_at = {due}'
        for numbers in before
    ]
    cluster.apply(
        "\n".join(f'jobs.job-{n} = {{ python = "nothing", {each} }}' for n, each in enumerate(keys))
    )
    last = Run.objects.filter(job=cluster.jobs()[f"job-{len(before) - 1}"], state=RunState.SUCCEEDED)
    wait_for(last.exists, PATIENCE, every=0.25)
    runs = list(Run.objects.filter(state=RunState.SUCCEEDED).order_by("job"))
    expect("successes", len(runs), len(before))
    return runs


def _close(cluster: Cluster, count: int) -> dict[str, float]:
    """The follower's past period is backfilled, and the follower waits for all of it."""
    due = timezone.now().replace(minute=0, second=0, microsecond=0) - timedelta(hours=1)
    begins = due - timedelta(hours=count)
    both = f'python = "nothing", start_at = {begins}'
    cluster.apply(f"""
        jobs.ledger = {{ {both}, schedule = "0 * * * *", max_instances = 4 }}
        jobs.close = {{ {both}, schedule = "every {count}h", after = ["ledger"] }}
    """)
    first = begins + timedelta(seconds=1)
    cluster.call(
        "jobs", "backfill", "ledger", "--from", first.isoformat(), "--to", due.isoformat(), "--downstream"
    )
    close = wait_for(
        Run.objects.filter(job__name="close", state=RunState.SUCCEEDED).first, PATIENCE, every=0.25
    )
    ends = Run.objects.filter(job__name="ledger", due_at__lte=due, state=RunState.SUCCEEDED)
    expect("days before the close", ends.filter(finished_at__lte=close.started_at).count(), count)
    return {"gap": _span(ends.latest("finished_at").finished_at, close.started_at)}


def _pollers(cluster: Cluster, count: int) -> dict[str, float]:
    due = (timezone.now() + timedelta(seconds=3 + count / 400)).replace(microsecond=0)
    keys = f'shell = "false", schedule = "FREQ=DAILY", start_at = {due}, poll = "1h"'
    cluster.apply(
        "\n".join(f"jobs.job-{n} = {{ {keys} }}" for n in range(count)) + '\njobs.other.python = "nothing"'
    )
    wait_for(lambda: Run.objects.filter(tries=1).count() == count, PATIENCE, every=0.25)
    expect("rows", Run.objects.count(), count)
    expect(
        "runs with a slot or a worker", Run.objects.exclude(state=RunState.PENDING, placed_at=None).count(), 0
    )
    cluster.call("jobs", "run", "other")
    other = wait_for(Run.objects.filter(state=RunState.SUCCEEDED).first)
    return {"lateness": _span(other.due_at, other.started_at)}


def _folder(cluster: Cluster, count: int) -> dict[str, float]:
    """The step is paused, so that only the watching is timed."""
    (draft := cluster.folder / "draft").mkdir()
    for number in range(count):
        (draft / f"{number}.csv").write_text(f"{number}\n" * 100)
    (folder := cluster.folder / "in").mkdir()
    cluster.apply(f"""
        jobs.read = {{ python = "nothing", order = true, paused = true }}
        chains.feed = {{ steps = [{{ job = "read" }}], watch = {{ folder = "{folder}", settle = 0 }} }}
    """)
    wait_for(Node.objects.exclude(folders={}).exists)
    began = time.monotonic()
    draft.rename(folder)
    wait_for(lambda: Order.objects.count() >= count, PATIENCE, every=0.2)
    taken = time.monotonic() - began
    expect("orders", Order.objects.count(), count)
    return {"all": taken}


def _span(first: datetime | None, last: datetime | None) -> float:
    assert first
    assert last
    return (last - first).total_seconds()
