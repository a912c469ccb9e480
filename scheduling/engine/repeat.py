"""`repeat`: a job starts again some time after its last run ended."""

from datetime import datetime, timedelta

from scheduling.definitions.windows import earliest_start, next_opening
from scheduling.engine.transitions import Transaction
from scheduling.models import Job, Run, Trigger, WakeReason
from scheduling.timetables import localise


def reset(tx: Transaction, job: Job) -> None:
    """Set the timer of a job that was saved or resumed. One that is set for sooner stays."""
    awaits_first_due_time = job.definition.schedule and not job.last_outcome
    if awaits_first_due_time:
        return
    kept = job.wake_at and max(job.wake_at, _beginning(job))
    times = filter(None, (_next_start(job, tx.now), kept))
    tx.set_timer(job, min(times, default=None), WakeReason.REPEAT)


def after_run(tx: Transaction, job: Job, run: Run) -> None:
    if job.definition.repeat:
        tx.set_timer(job, _next_start(job, run.finished_at or tx.now), WakeReason.REPEAT)


def start(tx: Transaction, job: Job, due: datetime) -> None:
    """Add the run that the timer was set for, unless the job has a live one."""
    if job.definition.repeat and not _is_over(job, due) and not Run.objects.due().filter(job=job).exists():
        tx.create(job, Trigger.REPEAT, due)


def will_repeat(job: Job, now: datetime) -> bool:
    return bool(job.definition.repeat and (job.wake_at or _next_start(job, now)))


def _next_start(job: Job, ended: datetime) -> datetime | None:
    """When to start after a run that ended then. A window that opens sooner starts the job sooner."""
    definition = job.definition
    again = ended + timedelta(seconds=definition.repeat or 0)
    again = min(again, next_opening(definition.windows, definition.zone, ended) or again)
    again = earliest_start(definition.windows, definition.zone, max(again, _beginning(job)))
    return None if _is_over(job, again) else again


def _beginning(job: Job) -> datetime:
    return localise(job.definition.start_at or job.created_at, job.definition)


def _is_over(job: Job, moment: datetime) -> bool:
    end = job.definition.end_at
    return end is not None and moment > localise(end, job.definition)
