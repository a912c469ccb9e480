"""Sets a job's next due time after its schedule, or a calendar under it, has changed."""

from scheduling.catalog.applying import ChangeSet
from scheduling.engine import endings, readiness
from scheduling.models import Job, JobState


def reschedule(work: ChangeSet, job: Job) -> None:
    """The caller has accounted for the due times until now. The cursor never goes back."""
    changes, definition = work.changes, job.definition
    since = max(changes.now, job.accounted_until)
    changes.set(job, next_due_at=work.timetables.of(definition).next_after(since), accounted_until=since)
    goes_on = job.next_due_at or not definition.schedule or readiness.will_repeat(job, changes.now)
    if job.state == JobState.FINISHED and goes_on:
        changes.change_job(job, JobState.ACTIVE, "", work.actor)
    endings.finish_if_done(changes, job)
