"""Starts that no due time asks for: `repeat`, `min_tasks`, and tasks for the orders that wait."""

from datetime import datetime, timedelta

from scheduling.definitions.windows import earliest_start, next_opening
from scheduling.engine.transitions import Transitions, task_line
from scheduling.models import Job, Reason, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome
from scheduling.timetables import localise

LONGEST_BACKOFF = timedelta(minutes=5)


def arm(changes: Transitions, job: Job) -> None:
    """After a job was saved or resumed."""
    definition = job.definition
    if definition.min_tasks or job.resident:
        changes.set(job, wake_at=changes.now)
    elif not definition.repeat:
        changes.set(job, wake_at=None)
    elif not definition.schedule or job.last_outcome:
        again = _repeat_at(job, changes.now)
        kept = job.wake_at and max(job.wake_at, _beginning(job))
        changes.set(job, wake_at=min(filter(None, (again, kept)), default=None))


def after_run(changes: Transitions, job: Job, run: Run, outcome: Outcome) -> None:
    definition = job.definition
    if job.retired_at:
        return
    if definition.repeat:
        changes.set(job, wake_at=_repeat_at(job, run.finished_at or changes.now))
    if run.step or not (job.resident or definition.min_tasks):
        return
    if run.started_at and (outcome.lived or run.state == RunState.INTERRUPTED):
        top_up(changes, job)
    elif job.resident:
        # min_tasks does not replace a task that died at once. Waiting orders do, but ever more slowly.
        changes.flush()
        if Run.objects.filter(state=RunState.PENDING, line=task_line(job.pk)).exists():
            pause = min(timedelta(seconds=2 ** min(job.failures, 10)), LONGEST_BACKOFF)
            changes.set(job, wake_at=changes.now + (LONGEST_BACKOFF if run.reason == Reason.GRANT else pause))


def wake(changes: Transitions, job: Job) -> None:
    """The job's `wake_at` has come."""
    definition = job.definition
    due = job.wake_at or changes.now
    opens = next_opening(definition.windows, definition.zone, changes.now)
    changes.set(job, wake_at=opens if definition.min_tasks else None)
    if job.is_held or job.retired_at:
        return
    if (
        definition.repeat
        and not _is_over(job, due)
        and not Run.objects.filter(job=job, finished_at=None).exists()
    ):
        changes.create(job, Trigger.REPEAT, due)
    top_up(changes, job)


def top_up(changes: Transitions, job: Job) -> None:
    """Start as many tasks as `min_tasks` and the waiting orders call for."""
    definition, now = job.definition, changes.now
    if not (job.resident or definition.min_tasks) or job.is_held or job.retired_at:
        return
    if (opens := earliest_start(definition.windows, definition.zone, now)) > now:
        changes.set(job, wake_at=opens)
        return
    if job.failures and job.wake_at and now < job.wake_at <= now + LONGEST_BACKOFF:
        return
    changes.flush()
    live = Run.objects.filter(job=job, finished_at=None)
    waiting = Run.objects.filter(state=RunState.PENDING, line=task_line(job.pk))[: definition.cap].count()
    busy = live.filter(state=RunState.RUNNING, task_id__isnull=False).count() if job.resident else 0
    wanted = min(definition.cap, max(definition.min_tasks, waiting + busy))
    for _ in range(wanted - live.filter(step="").count()):
        changes.create(job, Trigger.TASK, now)


def will_repeat(job: Job, now: datetime) -> bool:
    return bool(job.definition.repeat and (job.wake_at or _repeat_at(job, now)))


def _repeat_at(job: Job, ended: datetime) -> datetime | None:
    """A window that opens sooner starts the job sooner."""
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
