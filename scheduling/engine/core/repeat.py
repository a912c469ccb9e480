"""`repeat`: a job starts again some time after its last run ended."""

from datetime import datetime

from scheduling.engine.core.decisions import Ending
from scheduling.engine.core.transitions import Transaction
from scheduling.models import Job, Run, Trigger, WakeReason
from scheduling.timetables import starts


def reset(tx: Transaction, job: Job) -> None:
    """Set the timer of a job that was saved or resumed. One that is set for sooner stays."""
    definition = job.definition
    awaits_first_due_time = definition.schedule and not job.last_outcome
    if awaits_first_due_time:
        return
    kept = job.wake_at and max(job.wake_at, starts.beginning(definition) or job.wake_at)
    times = filter(None, (starts.of_repeat(definition, tx.now), kept))
    tx.set_timer(job, min(times, default=None), WakeReason.REPEAT)


def after_run(tx: Transaction, ending: Ending) -> None:
    job, run = ending.job, ending.run
    if job.definition.repeat:
        tx.set_timer(job, starts.of_repeat(job.definition, run.finished_at or tx.now), WakeReason.REPEAT)


def start(tx: Transaction, job: Job, due: datetime) -> None:
    """Add the run that the timer was set for, unless the job has a live one."""
    is_wanted = job.definition.repeat and not starts.is_over(job.definition, due)
    if is_wanted and not Run.objects.due().filter(job=job).exists():
        tx.create(job, Trigger.REPEAT, due)


def will_repeat(job: Job, now: datetime) -> bool:
    return bool(job.definition.repeat and (job.wake_at or starts.of_repeat(job.definition, now)))
