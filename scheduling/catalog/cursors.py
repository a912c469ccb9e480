"""Sets a job's next due time after its schedule, or a calendar under it, has changed."""

from scheduling.catalog.applying import Applying
from scheduling.engine.core import endings, pauses, quarantine, repeat
from scheduling.models import Job, JobState


def reschedule(applying: Applying, job: Job) -> None:
    """Set the next due time, never further back. The caller has planned those until now."""
    tx, definition = applying.tx, job.definition
    since = max(tx.now, job.accounted_until)
    tx.set(job, accounted_until=since)
    tx.set_cursor(job, applying.timetables.of(definition).next_after(since))
    goes_on = job.next_due_at or not definition.schedule or repeat.will_repeat(job, tx.now)
    if job.state == JobState.FINISHED and goes_on:
        tx.set_state(job, JobState.ACTIVE, "", applying.actor)
    endings.finish_if_done(tx, job)


def mend(applying: Applying, job: Job) -> None:
    """Bring back a job that may have been in quarantine. The due times that passed there are skipped."""
    if quarantine.has_stopped(job):
        pauses.resume(applying.tx, job, applying.actor)
    elif job.state in (JobState.PAUSED, JobState.STOPPED):
        pauses.plan_inactive(applying.tx, job)
