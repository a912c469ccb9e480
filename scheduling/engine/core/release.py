"""Moves pending runs on to their queue. The work depends on the runs that move, not on those that stay."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime

from django.db.models import QuerySet

from scheduling.db import sql
from scheduling.engine.core import committing, endings, locking, quarantine
from scheduling.engine.core.gates import Ledger, Verdict
from scheduling.engine.core.transitions import Transaction
from scheduling.engine.residents import min_tasks
from scheduling.models import Job, JobState, Line, LineKind, Revision, Run
from scheduling.models.outcomes import Outcome
from scheduling.models.states import WAITING

BATCH = 200
#: What is left of a line after these is the next sweep's.
LINE_BATCHES = (2, 8, 32, 128, *[BATCH] * 10)

#: Chooses which of some runs are considered now.
Choice = Callable[[QuerySet[Run]], QuerySet[Run]]

_ANY_IN_LINE = (
    "SELECT id FROM scheduling_run WHERE state = 'pending' AND line = %s ORDER BY placed_at LIMIT 1"
)


def after(tx: Transaction) -> None:
    """Consider the runs that a committed transaction made, woke or unblocked."""
    among = _of_free_jobs if tx.is_a_callers else QuerySet.all
    _serve_lines(tx.freed_lines, tx.now, among)
    if woken := tx.woken_jobs:
        runs = Run.objects.live().filter(job__in=sql.among(woken), check_at__lte=tx.now)
        _consider_woken(runs, tx.now, among)


def sweep_timers(now: datetime) -> bool:
    """Consider the runs whose time has come. True if there may be more."""
    timers = (Run.objects.filter(check_at__lte=now), Run.objects.filter(expires_at__lt=now))
    return max(_consider_woken(runs, now, _of_free_jobs) for runs in timers) == BATCH


def sweep_lines(now: datetime) -> None:
    """Serve each line that may have room, in case the release after some run's end was lost."""
    lines = {Line(text) for text in sql.distinct(Run, "line", "state = 'pending'") if text}
    job_ids = [int(line.key) for line in lines if line.kind == LineKind.JOB]
    taken = Counter(Run.objects.placed(job_ids).values_list("job", flat=True))
    digests = dict(Job.objects.filter(pk__in=sql.among(job_ids)).values_list("pk", "revision"))
    full = {Line.of_job(key) for key in job_ids if taken[key] >= Revision.definition(digests[key]).cap}
    _serve_lines((line for line in lines - full if line.kind != LineKind.RESIDENT), now, _of_free_jobs)


def apply_verdict(tx: Transaction, ledger: Ledger, run: Run, job: Job, verdict: Verdict) -> None:
    """End the run, keep it waiting or queue it, as the gates decided."""
    ledger.forget(run)
    if isinstance(verdict, Outcome):
        endings.end(tx, job, run, verdict)
    elif verdict:
        tx.keep_waiting(run, job, verdict)
    else:
        tx.queue(run, job)
    ledger.note(run)
    if job.state == JobState.ACTIVE and (problem := job.definition.problem):
        quarantine.stop(tx, job, problem)


def _of_free_jobs(runs: QuerySet[Run]) -> QuerySet[Run]:
    """The runs, less those of locked jobs among the first. A caller's transaction must not hold up Beat."""
    while locked := locking.locked_jobs(set(runs.values_list("job", flat=True)[:BATCH])):
        runs = runs.exclude(job__in=locked)
    return runs


def _serve_lines(lines: Iterable[Line], now: datetime, among: Choice) -> None:
    """Consider each line from its head, in growing batches, until a run has to stay in it."""
    for line in sorted(lines):
        for size in LINE_BATCHES:
            if not sql.execute(_ANY_IN_LINE, str(line)):
                break
            runs = _consider(among(Run.objects.in_line(line)), size, now, first_in_line=True)
            if len(runs) < size or any(run.line == line for run in runs):
                break


def _consider_woken(runs: QuerySet[Run], now: datetime, among: Choice) -> int:
    """Have these runs join their lines, and serve those. Returns how many there were."""
    waiting = runs.filter(state__in=WAITING).order_by("-priority", "pk")
    considered = _consider(among(waiting), BATCH, now, first_in_line=False)
    lines = {Line(run.line) for run in considered}
    _serve_lines((line for line in lines if line.kind in (LineKind.JOB, LineKind.CLASS)), now, among)
    return len(considered)


def _consider(runs: QuerySet[Run], most: int, now: datetime, first_in_line: bool) -> list[Run]:
    """Put the first of `runs` before the gates, and return them as they are afterwards."""
    job_of = dict(runs.values_list("pk", "job")[:most])
    considered: list[Run] = []

    def consider(tx: Transaction, job_ids: list[int]) -> None:
        jobs = locking.lock_jobs_by_id(job_ids)
        ids = [run_id for run_id, job_id in job_of.items() if job_id in jobs]
        # A caller that moves a one-off holds only its row. To sort the runs, SQLite would read their line.
        unchanged = runs.order_by().select_for_update(no_key=True, skip_locked=True).in_bulk(ids)
        chosen = [unchanged[run_id] for run_id in ids if run_id in unchanged]
        ledger = Ledger(jobs.values(), now)
        for run in chosen:
            job = jobs[run.job_id]
            apply_verdict(tx, ledger, run, job, ledger.verdict(run, job, now, first_in_line))
        for job_id in tx.jobs_with_steps:
            min_tasks.start_missing(tx, jobs[job_id])
        tx.flush()
        considered.extend(chosen)

    if job_of:
        committing.for_jobs(sorted(set(job_of.values())), now, consider)
    return considered
