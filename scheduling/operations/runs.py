"""Start and cancel runs."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from scheduling import access, batches, engine, registry
from scheduling.access import audit
from scheduling.access.audit import Actor
from scheduling.db import clock
from scheduling.definitions import OrderDefinition, inputs
from scheduling.engine import debts
from scheduling.engine.core import endings, locking, planner
from scheduling.errors import ConflictError, ForbiddenError, HorologError, InvalidError, Problem
from scheduling.models import Job, JobState, Reason, Run, RunState, Trigger
from scheduling.models.outcomes import cancellation
from scheduling.operations import candidates
from scheduling.operations.candidates import Candidate
from scheduling.operations.jobs import require_readable, require_unretired
from scheduling.timetables import Timetables


@dataclass(frozen=True)
class Wish:
    """A run that a person asks for. Without a `due_at` it is for now or, in a batch, the latest due time."""

    due_at: datetime | None = None
    params: dict[str, Any] | None = None
    args: list[Any] | None = None
    #: Pauses, stops and windows do not hold it.
    forced: bool = True
    #: All that comes after it runs too.
    downstream: bool = False
    despite_maintenance: bool = False
    #: The run that it repeats.
    again: Run | None = None
    #: The job's last run when its form was opened. A form that is sent twice starts one run.
    last_seen: int | None = None


AS_DEFINED = Wish()


def run_now(
    job: Job,
    actor: Actor,
    due_at: datetime | None = None,
    params: dict[str, Any] | None = None,
    downstream: bool = False,
) -> Run:
    """Start a run as soon as the caps allow, also while the job is paused or stopped."""
    return start(job, actor, Wish(due_at, params, downstream=downstream))


def run_if_active(job: Job, actor: Actor) -> Run:
    """Start a run that pauses, stops and windows hold as they would a scheduled one."""
    return start(job, actor, Wish(forced=False))


def run_again(run: Run, actor: Actor, downstream: bool = False) -> Run:
    """Start a new run with this one's due time, parameters and arguments."""
    return start(run.job, actor, again(run, downstream))


def again(run: Run, downstream: bool = False) -> Wish:
    if run.step:
        raise HorologError(f"Run {run.pk} is an order's step. Move the order back to that step instead.")
    return Wish(run.due_at, run.params, run.args, downstream=downstream, again=run)


def preview(job: Job, actor: Actor, wish: Wish) -> list[Candidate]:
    """The runs that the wish would add, the job's own first."""
    wish = _permitted(job, actor, wish)
    return _candidates(job, actor, wish, clock.now())


def start(job: Job, actor: Actor, wish: Wish = AS_DEFINED) -> Run:
    """Add the runs that the wish asks for, and return the job's own."""
    wish = _permitted(job, actor, wish)
    with engine.transaction(clock.now()) as tx:
        jobs = candidates.lock(job, wish.downstream)
        job = jobs[job.pk]
        access.require_unchanged(actor, Run.objects.get(pk=wish.again.pk) if wish.again else job)
        if batches.is_member(job):
            planner.plan_jobs(tx, jobs.values())
            tx.flush()
        own, *others = _candidates(job, actor, wish, tx.now)
        values = {
            "params": checked_params(job, wish.params, wish.args),
            "args": wish.args,
            "forced": wish.forced,
        }
        if wish.last_seen is not None:
            _refuse_twin(job, wish.last_seen, values["params"])
        run = tx.create(job, Trigger.PERSON, own.due_at, message=f"Asked for by {actor.name}.", **values)
        tx.set(run, despite_maintenance=wish.despite_maintenance)
        candidates.add(tx, others, Trigger.PERSON, despite_maintenance=wish.despite_maintenance)
        tx.flush()
        tx.add(audit.record(actor, "run", job, tx.now, new={"run": run.pk}))
        for other, count in candidates.counts(others).items():
            tx.add(audit.record(actor, "run", other, tx.now, new={"runs": count}))
    return run


def _refuse_twin(job: Job, last_seen: int, params: object) -> None:
    since = job.runs.filter(pk__gt=last_seen, trigger=Trigger.PERSON).values_list("pk", "params")
    if twin := next((run_id for run_id, given in since if given == params), None):
        raise ConflictError(
            f"Run {twin} was started with these values since you opened the form. "
            "Send it again only if you want a second run."
        )


def _permitted(job: Job, actor: Actor, wish: Wish) -> Wish:
    """The wish, if the actor may have it. With only `run_job`, it obeys pauses, stops and windows."""
    is_plain = not (wish.due_at or wish.downstream or wish.args is not None)
    may_only_run = (
        is_plain and not access.permits(actor.user, "change_job") and access.permits(actor.user, "run_job")
    )
    access.require(actor, "view_job" if may_only_run else "change_job", job)
    if wish.despite_maintenance:
        access.require(actor, "change_maintenance")
    if may_only_run and wish.params and not job.definition.inputs:
        raise ForbiddenError(
            f"{job.name} declares no inputs, so you can run it only with its own parameters."
        )
    if wish.args is not None or (wish.params and not job.definition.inputs):
        access.require_to_override(actor.user, job)
    return replace(wish, forced=False) if may_only_run else wish


def _candidates(job: Job, actor: Actor, wish: Wish, now: datetime) -> list[Candidate]:
    require_unretired(job)
    checked_params(job, wish.params, wish.args)
    if job.is_inactive and not wish.forced:
        raise HorologError(job.inactivity.message)
    if job.definition.order and not job.resident:
        raise HorologError(f"{job.name} starts only when an order waits. Add an order to its chain.")
    if Run.objects.due().filter(job=job, trigger=Trigger.PERSON).count() > job.definition.max_backlog:
        raise HorologError(f"{job.name} has a full backlog (max_backlog). Try again when some have run.")
    latest = Timetables().of(job.definition).latest(now) if batches.is_member(job) else None
    own = Candidate(job, wish.due_at or latest or now)
    waiting = Run.objects.unreleased(job).filter(arrived=None) if job.definition.after else Run.objects.none()
    twin = (waiting.filter(due_at=own.due_at) if job.definition.schedule else waiting).first()
    if twin and not (twin.reason == Reason.MAINTENANCE and wish.despite_maintenance):
        raise ConflictError(f"Run {twin.pk} of {job.name} is there already. {twin.message}")
    return [own, *(candidates.downstream_of([own], actor.user, now) if wish.downstream else ())]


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
    if definition.inputs and args is None and (values or not definition.order):
        values = _checked_inputs(job, values)
    if excess := definition.excess(values):
        raise InvalidError([Problem("job", job.name, *excess)])
    more_to_come = bool(definition.order or definition.after)
    if misfit := registry.misfit(definition.python, *definition.arguments(args, values), more_to_come):
        raise InvalidError([Problem("job", job.name, "params", misfit)])
    return values or None


def _checked_inputs(job: Job, given: dict[str, Any]) -> dict[str, Any]:
    """The inputs' values in their types, with the defaults. The jobs before it may yet give some."""
    definition = job.definition
    values, faults = inputs.read(definition.inputs, definition.params, given)
    if definition.after:
        filled = {name for name, value in given.items() if value is not None and str(value).strip()}
        values = {name: value for name, value in values.items() if name in filled}
        faults = {name: fault for name, fault in faults.items() if name in filled}
    if faults := inputs.undeclared(definition.inputs, given) | faults:
        raise InvalidError(
            Problem("job", job.name, f"params.{name}", fault) for name, fault in faults.items()
        )
    return values


def cancel(run: Run, actor: Actor) -> None:
    """End a waiting run at once, and a running one when its worker next asks: within about a second."""
    access.require(actor, "change_job", run.job)
    with engine.transaction(clock.now()) as tx:
        followers = set(batches.after(run.job).values_list("pk", flat=True))
        job = locking.lock_jobs_by_id({run.job_id, *followers})[run.job_id]
        run = Run.objects.select_for_update(no_key=True).get(pk=run.pk)
        access.require_unchanged(actor, run)
        if run.finished_at:
            raise HorologError(f"Run {run.pk} has already ended as {run.state}.")
        tx.set(run, cancelled_by=actor.name)
        tx.add(audit.record(actor, "cancelled", job, tx.now, new={"run": run.pk}))
        if job.state != JobState.STOPPED:
            debts.excuse(tx, job, actor)
        if run.state != RunState.RUNNING:
            endings.end(tx, job, run, cancellation(actor.name))
            tx.wake(followers)  # an earlier success may count again
        else:
            endings.end_lingering(tx, job, run.holder, cancellation(actor.name))
