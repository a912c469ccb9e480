"""Takes a job that cannot be scheduled out of the engine's way, until it is saved again or resumed."""

from scheduling.access.audit import SCHEDULER
from scheduling.engine.core.transitions import Transaction, Wait
from scheduling.models import Job, JobState, Reason, Run
from scheduling.timetables import INSTANT

REASON = "it cannot be scheduled."


def stop(tx: Transaction, job: Job, cause: str) -> None:
    """Stop a locked job and have its runs wait. It does not need the definition, which may be what is broken.

    A job that a person has paused stays paused, so that mending it does not start it.
    """
    if job.state == JobState.ACTIVE:
        tx.set_state(job, JobState.STOPPED, f"{REASON} {cause}", SCHEDULER)
    if job.next_due_at and job.next_due_at <= tx.now:
        tx.set(job, accounted_until=max(job.accounted_until, job.next_due_at - INSTANT))
    tx.set_cursor(job, None)
    tx.set_timer(job, None)
    tx.flush()
    for run in Run.objects.wakeable().filter(job=job):
        tx.keep_waiting(run, job, Wait(Reason.STOPPED, f"The job was stopped: {REASON} {cause}"))
        tx.set(run, expires_at=None)
    tx.flush()


def has_stopped(job: Job) -> bool:
    return job.state == JobState.STOPPED and job.reason.startswith(REASON.removesuffix("."))
