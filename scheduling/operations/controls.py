"""What people do to jobs, classes and runs. The admin, the API and the commands all come here."""

from datetime import datetime
from typing import Any

from django.utils import timezone

from scheduling import access
from scheduling.access import audit
from scheduling.access.audit import Actor
from scheduling.definitions import OrderDefinition
from scheduling.engine import endings, planner, readiness, release, transitions
from scheduling.engine.transitions import Transitions
from scheduling.errors import HorologError
from scheduling.models import Job, JobState, ProcessClass, Reason, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome, storable
from scheduling.timetables import INSTANT, Timetables

LONGEST_REASON = 500


def run_now(
    job: Job, actor: Actor, due_at: datetime | None = None, params: dict[str, Any] | None = None
) -> Run:
    """Start a run as soon as the caps allow, also while the job is paused or stopped."""
    access.require(actor, "change_job", job)
    if params:
        access.require_to_override(actor.user, job)
    return _force(job, actor, due_at, params)


def _force(job: Job, actor: Actor, due_at: datetime | None, params: dict[str, Any] | None) -> Run:
    with release.deciding(timezone.now()) as changes:
        job = _lock_unretired(job)
        if job.definition.order and not job.resident:
            raise HorologError(f"{job.name} starts only when an order waits. Add an order to its chain.")
        if Run.objects.filter(job=job, finished_at=None, forced=True).count() > job.definition.max_backlog:
            raise HorologError(f"{job.name} has a full backlog (max_backlog). Try again when some have run.")
        values = OrderDefinition.read(job.name, {"params": params or {}}).params or None
        message = f"Asked for by {actor.name}."
        run = changes.create(
            job, Trigger.PERSON, due_at or changes.now, forced=True, params=values, message=message
        )
        changes.flush()
        changes.add(audit.change(actor, "run", job, changes.now, new={"run": run.pk}))
    return run


def run_again(run: Run, actor: Actor) -> Run:
    if run.step:
        raise HorologError(f"Run {run.pk} is an order's step. Move the order back to that step instead.")
    access.require(actor, "change_job", run.job)
    return _force(run.job, actor, run.due_at, run.params)


def cancel(run: Run, actor: Actor) -> None:
    """A waiting run ends at once. A running one ends when its worker next asks, within about a second."""
    access.require(actor, "change_job", run.job)
    with release.deciding(timezone.now()) as changes:
        job = transitions.lock_job(run.job_id)
        run = Run.objects.get(pk=run.pk)
        if run.finished_at:
            raise HorologError(f"Run {run.pk} has already ended as {run.state}.")
        changes.set(run, cancelled_by=actor.name)
        changes.add(audit.change(actor, "cancelled", job, changes.now, new={"run": run.pk}))
        if run.state != RunState.RUNNING:
            endings.conclude(changes, job, run, cancellation(actor.name))


def cancellation(by: str) -> Outcome:
    return Outcome(RunState.CANCELLED, Reason.PERSON, f"Cancelled by {by}.")


def pause(job: Job, actor: Actor, reason: str = "", until: datetime | None = None) -> None:
    access.require(actor, "change_job", job)
    with release.deciding(timezone.now()) as changes:
        job = _lock_unretired(job)
        if job.state in (JobState.STOPPED, JobState.FINISHED) and until:
            raise HorologError(
                f"{job.name} is {job.state}; a pause with an end would start it again by itself."
            )
        planner.account(changes, [job])
        changes.change_job(job, JobState.PAUSED, _pause_note(actor, reason, until, changes.now), actor)
        changes.set(job, paused_until=until)


def resume(job: Job, actor: Actor) -> None:
    """Resuming an active job changes nothing."""
    access.require(actor, "change_job", job)
    with release.deciding(timezone.now()) as changes:
        job = _lock_unretired(job)
        if job.state == JobState.FINISHED:
            raise HorologError(
                f"{job.name} is finished: {job.reason} Give it a new schedule to start it again."
            )
        if job.state != JobState.ACTIVE:
            resume_locked(changes, job, actor)


def resume_locked(changes: Transitions, job: Job, actor: Actor, at: datetime | None = None) -> None:
    """Due times before `at` count as passed during the pause."""
    live = Run.objects.filter(job=job, finished_at=None)
    if not job.next_due_at and not (job.definition.mode == "single" and (job.last_outcome or live.exists())):
        changes.set(job, next_due_at=Timetables().of(job.definition).next_after(job.accounted_until))
    planner.account(changes, [job], at and at - INSTANT)
    changes.change_job(job, JobState.ACTIVE, "", actor)
    readiness.arm(changes, job)
    endings.finish_if_done(changes, job)


def retire(job: Job, actor: Actor) -> None:
    access.require(actor, "delete_job", job)
    with release.deciding(timezone.now()) as changes:
        job = _lock_unretired(job)
        if chain := job.chains.first():
            named = access.mention(chain, actor.user)
            raise HorologError(f"{job.name} is a step of {named}. Take it out of the chain first.")
        planner.account(changes, [job])
        endings.retire(changes, job, f"by {actor.name}.", actor)


def pause_class(
    process_class: ProcessClass, actor: Actor, reason: str = "", until: datetime | None = None
) -> None:
    access.require(actor, "change_processclass")
    with release.deciding(timezone.now()) as changes:
        switch_class(changes, process_class.pk, actor, _pause_note(actor, reason, until, changes.now), until)


def resume_class(process_class: ProcessClass, actor: Actor) -> None:
    access.require(actor, "change_processclass")
    with release.deciding(timezone.now()) as changes:
        switch_class(changes, process_class.pk, actor, note=None)


def switch_class(
    changes: Transitions,
    class_id: int,
    actor: Actor,
    note: str | None,
    until: datetime | None = None,
    at: datetime | None = None,
) -> None:
    """Pause a class with a `note`, or resume it without one; with `at`, only if its pause ends then."""
    jobs = transitions.lock_jobs(Job.objects.filter(process_class=class_id, retired_at=None).order_by("pk"))
    process_class = ProcessClass.objects.select_for_update(no_key=True).get(pk=class_id)
    if (note is None and not process_class.paused) or (at and at != process_class.paused_until):
        return
    planner.account(changes, jobs, at and at - INSTANT)
    old = {"paused": process_class.paused, "reason": process_class.reason}
    changes.set(process_class, paused=note is not None, reason=note or "", paused_until=until)
    new = {"paused": process_class.paused, "reason": process_class.reason}
    action = "resumed" if note is None else "paused"
    changes.add(audit.change(actor, action, ("class", process_class.name), changes.now, old, new))
    changes.wake(job.pk for job in jobs)
    for job in jobs:
        if note is None and job.state == JobState.ACTIVE:
            readiness.arm(changes, job)


def _pause_note(actor: Actor, reason: str, until: datetime | None, now: datetime) -> str:
    if until and until <= now:
        raise HorologError(f"The pause would end at {until.isoformat(' ', 'seconds')}, which has passed.")
    if len(reason) > LONGEST_REASON:
        raise HorologError(f"The reason is longer than {LONGEST_REASON} characters.")
    end = f" until {until.isoformat(' ', 'seconds')}" if until else ""
    return storable(f"by {actor.name}{end}{': ' + reason if reason else '.'}")


def _lock_unretired(job: Job) -> Job:
    job = transitions.lock_job(job.pk)
    if job.retired_at:
        raise HorologError(f"{job.name} was retired. Define it again to bring it back.")
    return job
