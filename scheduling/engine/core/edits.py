"""Sets a job's next due time after its schedule or a calendar has changed, or the job has come back."""

from datetime import datetime

from scheduling.access.audit import Actor
from scheduling.engine.core import endings, pauses, quarantine, repeat
from scheduling.engine.core.transitions import Transaction
from scheduling.models import Job, JobState
from scheduling.timetables import Timetables


def reschedule(tx: Transaction, job: Job, actor: Actor, timetables: Timetables) -> None:
    """Set the next due time, never further back. The caller has planned those until now."""
    definition = job.definition
    since = max(tx.now, job.accounted_until)
    tx.set(job, accounted_until=since)
    tx.set_cursor(job, timetables.of(definition).next_after(since))
    goes_on = job.next_due_at or not definition.schedule or repeat.will_repeat(job, tx.now)
    if job.state == JobState.FINISHED and goes_on:
        tx.set_state(job, JobState.ACTIVE, "", actor)
    endings.finish_if_done(tx, job)


def mend(tx: Transaction, job: Job, actor: Actor) -> None:
    """Bring back a job that may have been in quarantine. The due times that passed there are skipped."""
    if quarantine.has_stopped(job):
        pauses.resume(tx, job, actor)
    elif job.state in (JobState.PAUSED, JobState.STOPPED):
        pauses.plan_inactive(tx, job)


def revive(tx: Transaction, job: Job, actor: Actor, timetables: Timetables, as_it_was: bool) -> None:
    """Bring back a retired job. `as_it_was`, a pause or a stop that held it then holds it again."""
    retiring = job.changes.filter(section="job", action=JobState.FINISHED).order_by("pk").last()
    before = retiring.old if retiring and as_it_was else {}
    tx.set(job, retired_at=None)
    tx.set_state(job, JobState.ACTIVE, "", actor)
    reschedule(tx, job, actor, timetables)
    state, reason = before.get("state"), before.get("reason", "")
    until = datetime.fromisoformat(before["paused_until"]) if "paused_until" in before else None
    if state == JobState.PAUSED and not (until and until <= tx.now):
        pauses.pause(tx, job, actor, reason, until)
    elif state == JobState.STOPPED and not reason.startswith(quarantine.REASON):
        tx.set_state(job, JobState.STOPPED, reason, actor)
