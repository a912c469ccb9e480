"""Start and cancel runs."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from scheduling import access, engine, registry
from scheduling.access import audit
from scheduling.access.audit import Actor
from scheduling.db import clock
from scheduling.definitions import OrderDefinition
from scheduling.engine import debts, endings, locking
from scheduling.errors import HorologError, InvalidError, Problem
from scheduling.models import Job, JobState, Run, RunState, Trigger
from scheduling.models.outcomes import cancellation
from scheduling.operations.jobs import lock_unretired, require_readable


def run_now(
    job: Job, actor: Actor, due_at: datetime | None = None, params: dict[str, Any] | None = None
) -> Run:
    """Start a run as soon as the caps allow, also while the job is paused or stopped."""
    access.require(actor, "change_job", job)
    if params:
        access.require_to_override(actor.user, job)
    return _add(job, actor, due_at, params, forced=True)


def run_if_active(job: Job, actor: Actor) -> Run:
    """Start a run that pauses, stops and windows hold as they would a scheduled one."""
    access.require(actor, "change_job", job)
    return _add(job, actor, None, None, forced=False)


def _add(
    job: Job,
    actor: Actor,
    due_at: datetime | None,
    params: dict[str, Any] | None,
    *,
    forced: bool,
    args: list[Any] | None = None,
) -> Run:
    with engine.transaction(clock.now()) as tx:
        job = lock_unretired(job)
        values = checked_params(job, params, args)
        if job.is_inactive and not forced:
            raise HorologError(job.inactivity.message)
        if job.definition.order and not job.resident:
            raise HorologError(f"{job.name} starts only when an order waits. Add an order to its chain.")
        if Run.objects.due().filter(job=job, trigger=Trigger.PERSON).count() > job.definition.max_backlog:
            raise HorologError(f"{job.name} has a full backlog (max_backlog). Try again when some have run.")
        message = f"Asked for by {actor.name}."
        run = tx.create(
            job, Trigger.PERSON, due_at or tx.now, forced=forced, params=values, args=args, message=message
        )
        tx.flush()
        tx.add(audit.record(actor, "run", job, tx.now, new={"run": run.pk}))
    return run


def checked_params(
    job: Job, params: dict[str, Any] | None, args: list[Any] | None = None
) -> dict[str, Any] | None:
    """The parameters as a run stores them. Raises `HorologError` if the job could not run with them."""
    require_readable(job)
    definition = job.definition
    try:
        values = OrderDefinition.read(job.name, {"params": params or {}}).params
    except InvalidError as error:
        raise InvalidError(replace(problem, section="job") for problem in error.problems) from None
    if excess := definition.excess(values):
        raise InvalidError([Problem("job", job.name, *excess)])
    if misfit := registry.misfit(definition.python, *definition.arguments(args, values), definition.order):
        raise InvalidError([Problem("job", job.name, "params", misfit)])
    return values or None


def run_again(run: Run, actor: Actor) -> Run:
    """Start a new run with this one's due time, parameters and arguments."""
    if run.step:
        raise HorologError(f"Run {run.pk} is an order's step. Move the order back to that step instead.")
    access.require(actor, "change_job", run.job)
    if run.params or run.args is not None:
        access.require_to_override(actor.user, run.job)
    return _add(run.job, actor, run.due_at, run.params, forced=True, args=run.args)


def cancel(run: Run, actor: Actor) -> None:
    """End a waiting run at once, and a running one when its worker next asks: within about a second."""
    access.require(actor, "change_job", run.job)
    with engine.transaction(clock.now()) as tx:
        job = locking.lock_job(run.job_id)
        run = Run.objects.select_for_update(no_key=True).get(pk=run.pk)
        if run.finished_at:
            raise HorologError(f"Run {run.pk} has already ended as {run.state}.")
        tx.set(run, cancelled_by=actor.name)
        tx.add(audit.record(actor, "cancelled", job, tx.now, new={"run": run.pk}))
        if job.state != JobState.STOPPED:
            debts.excuse(tx, job, actor)
        if run.state != RunState.RUNNING:
            endings.end(tx, job, run, cancellation(actor.name))
