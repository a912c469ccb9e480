"""Moves pending runs on to their queue. The work depends on the runs that move, not on those that stay."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet

from scheduling.db import sql
from scheduling.engine import endings, readiness, transitions
from scheduling.engine.gates import Ledger, Verdict, placed_runs
from scheduling.engine.quarantine import each_alone
from scheduling.engine.transitions import Transitions, job_line
from scheduling.models import Job, Reason, Revision, Run, RunState
from scheduling.models.outcomes import Outcome
from scheduling.models.run import WAITING

BATCH = 200

_FIRST_IN_LINE = (
    "SELECT id FROM scheduling_run WHERE state = 'pending' AND line = %s ORDER BY placed_at LIMIT 1"
)


@contextmanager
def deciding(now: datetime) -> Iterator[Transitions]:
    """A transaction after which the runs that it made or unblocked are sent without waiting for a sweep."""

    def follow_up() -> None:
        release(changes.freed_lines, now)
        if changes.woken_jobs:
            woken = sql.among(changes.woken_jobs)
            _consider_woken(Run.objects.filter(job__in=woken, check_at__lte=now), now)

    with transitions.begin(now) as changes:
        yield changes
        transaction.on_commit(follow_up, robust=True)


def sweep_timers(now: datetime) -> bool:
    """Consider the runs whose time has come. True if there may be more."""
    timers = (Run.objects.filter(check_at__lte=now), Run.objects.filter(expires_at__lt=now))
    return max(_consider_woken(runs, now) for runs in timers) == BATCH


def sweep_lines(now: datetime) -> None:
    """Try each line that may have room, in case the release after some run's end was lost."""
    lines = set(sql.distinct(Run, "line", "state = 'pending'")) - {""}
    ids = [int(line.removeprefix("job:")) for line in lines if line.startswith("job:")]
    taken = Counter(placed_runs(ids).values_list("job", flat=True))
    digests = dict(Job.objects.filter(pk__in=sql.among(ids)).values_list("pk", "revision"))
    full = {job_line(key) for key in ids if taken[key] >= Revision.definition(digests[key]).cap}
    release((line for line in lines - full if not line.startswith("task:")), now)


def release(lines: Iterable[str], now: datetime) -> None:
    for line in sorted(lines):
        if not sql.execute(_FIRST_IN_LINE, line):
            continue
        waiting = Run.objects.filter(state=RunState.PENDING, line=line).order_by(
            "placed_at", "-priority", "pk"
        )
        size = 2
        while (runs := _consider(waiting, size, now, line)) and len(runs) == size:
            if any(run.line == line for run in runs):
                break
            size = min(size * 4, BATCH)


def _consider_woken(runs: QuerySet[Run], now: datetime) -> int:
    considered = _consider(runs.filter(state__in=WAITING).order_by("-priority", "pk"), BATCH, now, line=None)
    release({run.line for run in considered if run.line.startswith(("job:", "class:"))}, now)
    return len(considered)


def _consider(runs: QuerySet[Run], most: int, now: datetime, line: str | None) -> list[Run]:
    """A woken run joins its job's line; only a run at the head of the `line` at hand may leave it."""
    job_of = dict(runs.values_list("pk", "job")[:most])
    considered: list[Run] = []

    def consider(job_ids: list[int]) -> None:
        with transitions.begin(now) as changes:
            jobs = transitions.lock_jobs_by_id(job_ids)
            chosen = list(runs.filter(pk__in=job_of, job__in=job_ids))
            ledger = Ledger(jobs.values())
            for run in chosen:
                job = jobs[run.job_id]
                enact(
                    changes, ledger, run, job, ledger.verdict(run, job, now, first_in_line=line is not None)
                )
            for job_id in changes.jobs_with_steps:
                readiness.top_up(changes, jobs[job_id])
        considered.extend(chosen)
        if changes.jobs_with_steps:
            _consider_woken(Run.objects.filter(job__in=changes.woken_jobs, check_at__lte=now, step=""), now)

    if job_of:
        each_alone(consider, sorted(set(job_of.values())), now)
    return considered


def enact(changes: Transitions, ledger: Ledger, run: Run, job: Job, verdict: Verdict) -> None:
    ledger.forget(run)
    if isinstance(verdict, Outcome):
        endings.conclude(changes, job, run, verdict)
    elif verdict:
        changes.hold(run, job, verdict)
        if verdict.reason == Reason.TASK:
            changes.jobs_with_steps.add(job.pk)
    else:
        changes.queue(run, job)
    ledger.note(run)
