"""Start and cancel runs."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from scheduling import access, alerts, batches, engine, nodes, registry
from scheduling.access import audit
from scheduling.access.audit import Actor
from scheduling.db import clock
from scheduling.definitions import OrderDefinition, inputs
from scheduling.engine.core import endings, locking, planner
from scheduling.engine.core.transitions import Transaction
from scheduling.engine.work import lookup, status, turns
from scheduling.engine.work.status import Status, Work
from scheduling.errors import ConflictError, ForbiddenError, HorologError, InvalidError, Problem, RepeatError
from scheduling.models import Incident, Job, Reason, Role, Run, RunState, Trigger
from scheduling.models.outcomes import cancellation
from scheduling.monitoring import summaries
from scheduling.operations import candidates
from scheduling.operations.candidates import Candidate
from scheduling.operations.jobs import require_readable, require_unretired
from scheduling.timetables import Timetables


class OpenAlreadyError(ConflictError):
    """The work that was asked for has a live run, so none was added."""

    def __init__(self, run: Run) -> None:
        waits_for = (
            summaries.message_of(run, nodes.served_queues()) if not run.started_at else "It is running."
        )
        due = run.job.local(run.due_at)
        super().__init__(f"Run {run.pk} of {run.job.name} is there already, for {due}. {waits_for}")
        self.run = run


@dataclass(frozen=True)
class Wish:
    """A run that a person asks for. Without `due`, see `latest_undone`; otherwise it is for now."""

    #: `latest`, or a day, a minute or a second with one due time in it.
    due: str | None = None
    params: dict[str, Any] | None = None
    args: list[Any] | None = None
    #: Pauses, stops and windows do not hold it.
    forced: bool = True
    #: All that comes after it runs too.
    downstream: bool = False
    despite_maintenance: bool = False
    #: The run that it repeats.
    again: Run | None = None
    #: It runs also if its work is done.
    even_if_done: bool = False
    #: Something has just happened that the job is to see, so a run that has begun or ended will not do.
    has_news: bool = False
    #: It is refused if a person's run after the one with this id has the same values.
    last_seen: int | None = None


AS_DEFINED = Wish()


def run_now(
    job: Job,
    actor: Actor,
    due: str | None = None,
    params: dict[str, Any] | None = None,
    downstream: bool = False,
) -> Run:
    """Start a run as soon as the caps allow, also while the job is paused or stopped."""
    return start(job, actor, Wish(due, params, downstream=downstream))


def run_if_active(job: Job, actor: Actor) -> Run:
    """Have a run start from now on, which pauses, stops and windows hold as they would a scheduled one.

    If the latest due time's run is still waiting, that is the one.
    """
    try:
        return start(job, actor, Wish(forced=False, has_news=True))
    except OpenAlreadyError as error:
        return error.run


def run_again(run: Run, actor: Actor, downstream: bool = False) -> Run:
    """Start a new run with this one's due time, parameters and arguments."""
    return start(run.job, actor, again(run, downstream))


def again(run: Run, downstream: bool = False) -> Wish:
    if run.step:
        raise HorologError(f"Run {run.pk} is an order's step. Move the order back to that step instead.")
    return Wish(None, run.params, run.args, downstream=downstream, again=run)


def preview(job: Job, actor: Actor, wish: Wish) -> list[Candidate]:
    """The runs that the wish would add, the job's own first."""
    wish, now = _permitted(job, actor, wish), clock.now()
    work = _work_for(job, wish, now)
    return _candidates(work, _live_run(work, wish), actor, wish, now)


def start(job: Job, actor: Actor, wish: Wish = AS_DEFINED) -> Run:
    """Add the runs that the wish asks for, and return the job's own.

    If that work is open, raise `OpenAlreadyError`, unless only a pause, a window or the like holds its run.
    """
    wish = _permitted(job, actor, wish)
    with engine.transaction(clock.now()) as tx:
        jobs = candidates.lock(job, wish.downstream)
        job = jobs[job.pk]
        access.require_unchanged(actor, Run.objects.get(pk=wish.again.pk) if wish.again else job)
        planner.plan_jobs(tx, jobs.values())
        tx.flush()
        work = _work_for(job, wish, tx.now)
        if not (run := _live_run(work, wish)) or _may_free(run, wish):
            _, *others = _candidates(work, run, actor, wish, tx.now)
            run = _free(tx, run, wish) if run else _add(tx, work, actor, wish)
            role = {"role": Role.REQUEST} if run.is_request else {}
            candidates.add(tx, others, Trigger.PERSON, despite_maintenance=wish.despite_maintenance, **role)
            tx.flush()
            tx.add(audit.record(actor, "run", job, tx.now, new={"run": run.pk}))
            for other, count in candidates.counts(others).items():
                tx.add(audit.record(actor, "run", other, tx.now, new={"runs": count}))
            return run
    # Outside the transaction, since the run may be one that it has just planned.
    raise OpenAlreadyError(Run.objects.get(pk=run.pk))


def latest_undone(job: Job, now: datetime) -> Work | None:
    """The job's latest due time, if that is what a plain run is for.

    That holds for a gap and for open work. In a batch it holds unless the work is done.
    """
    if not job.definition.schedule:
        return None
    is_member = batches.is_member(job)
    unplanned = job.next_due_at and lookup.todays(job).range_in(job.next_due_at, now)
    due = unplanned.last if unplanned else status.latest_due_time(job)
    if not (due := due or (Timetables().of(job.definition).latest(now) if is_member else None)):
        return None
    standing = status.of(work := Work(job, due))
    is_undone = standing.is_open_gap or standing.status == Status.OPEN or unplanned
    return work if is_undone or (is_member and standing.status != Status.DONE) else None


def _work_for(job: Job, wish: Wish, now: datetime) -> Work:
    """The piece of work that the wish is for."""
    require_unretired(job)
    checked_params(job, wish.params, wish.args)
    if wish.again and not wish.due:
        return Work.new(job, wish.again.due_at) if wish.again.misdated else Work.of(wish.again, job)
    named = lookup.named(job, wish.due, now) if wish.due else None
    if named and named.due_at > now:
        raise HorologError(f"{job.local(named.due_at)} has not come. For a run at that time, use --at.")
    undone = latest_undone(job, now)
    if wish.has_news and (not undone or undone.runs.running().exists()):
        return Work.new(job, now)
    # A run that takes values from the jobs before it, or that repeats work, belongs to a due time.
    is_bound = job.definition.schedule and (job.definition.after or wish.downstream or wish.even_if_done)
    latest = status.latest_due_time(job) if is_bound else None
    work = named or undone or (Work(job, latest) if latest else None)
    if _is_request(job, wish):
        return Work.new(job, work.due_at if work and (named or batches.is_member(job)) else now)
    if not work:
        return Work.new(job, now)
    standing = status.of(work)
    if standing.run and standing.status == Status.DONE and not (wish.even_if_done or wish.downstream):
        again = f"To do it a second time, use `runs again {standing.run.pk}`."
        raise ConflictError(f"{work} is done already. {again}")
    return work


def _is_request(job: Job, wish: Wish) -> bool:
    """Whether the run has values of its own. One that repeats its batch with them is for its due time."""
    if wish.again:
        return wish.again.is_request
    values = checked_params(job, wish.params, wish.args)
    return job.definition.is_overridden_by(wish.args, values) and not (
        wish.downstream and job.definition.schedule
    )


def _live_run(work: Work, wish: Wish) -> Run | None:
    """The run that is there for this work. One that waits for requested jobs serves any plain wish."""
    job = work.job
    if job.definition.after and not job.definition.schedule and not _is_request(job, wish):
        asked = Run.objects.unreleased(job).filter(arrived__isnull=True, role=Role.ATTEMPT)
        return work.runs.live().first() or asked.first()
    return work.runs.live().first()


def _may_free(run: Run, wish: Wish) -> bool:
    """Whether the waiting run is held by something that the wish overrides."""
    if run.reason == Reason.MAINTENANCE:
        return wish.despite_maintenance
    return wish.forced and run.reason in (Reason.PAUSED, Reason.CLASS_PAUSED, Reason.STOPPED, Reason.WINDOW)


def _free(tx: Transaction, run: Run, wish: Wish) -> Run:
    tx.set(run, forced=wish.forced, despite_maintenance=wish.despite_maintenance, priority=turns.FORCED)
    tx.wake_run(run)
    return run


def _add(tx: Transaction, work: Work, actor: Actor, wish: Wish) -> Run:
    job = work.job
    values: dict[str, Any] = {
        "params": checked_params(job, wish.params, wish.args),
        "args": wish.args,
        "forced": wish.forced,
    }
    if wish.last_seen is not None:
        _refuse_twin(job, wish.last_seen, values["params"])
    if _is_request(job, wish) and not job.definition.order:
        values["role"] = Role.REQUEST
    run = tx.create(job, Trigger.PERSON, work.due_at, piece=work.piece, **values)
    tx.set(run, message=f"Asked for by {actor.name}.", despite_maintenance=wish.despite_maintenance)
    return run


def _refuse_twin(job: Job, last_seen: int, params: object) -> None:
    since = job.runs.filter(pk__gt=last_seen, trigger=Trigger.PERSON).values_list("pk", "params")
    if twin := max((run_id for run_id, given in since if given == params), default=None):
        raise RepeatError(twin)


def _permitted(job: Job, actor: Actor, wish: Wish) -> Wish:
    """The wish, if the actor may have it. With only `run_job`, it obeys pauses, stops and windows."""
    is_plain = not (wish.due or wish.again or wish.even_if_done or wish.downstream or wish.args is not None)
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


def _candidates(work: Work, live: Run | None, actor: Actor, wish: Wish, now: datetime) -> list[Candidate]:
    job = work.job
    if live and not _may_free(live, wish):
        raise OpenAlreadyError(live)
    if job.is_inactive and not wish.forced:
        raise HorologError(job.inactivity.message)
    if job.definition.order and not job.resident:
        raise HorologError(f"{job.name} starts only when an order waits. Add an order to its chain.")
    if Run.objects.due().filter(job=job, trigger=Trigger.PERSON).count() > job.definition.max_backlog:
        raise HorologError(f"{job.name} has a full backlog (max_backlog). Try again when some have run.")
    own = Candidate(job, work.due_at, piece=work.piece)
    return [own, *(candidates.downstream_of([own], actor.user, now) if wish.downstream else ())]


def checked_params(
    job: Job, params: dict[str, Any] | None, args: list[Any] | None = None
) -> dict[str, Any] | None:
    """The parameters as a run stores them. Raises `HorologError` if the job could not run with them."""
    require_readable(job)
    definition = job.definition
    values = read_params(job, params)
    if definition.inputs and args is None and (values or not definition.order):
        values = _checked_inputs(job, values)
    if excess := definition.excess(values):
        raise InvalidError([Problem("job", job.name, *excess)])
    more_to_come = bool(definition.order or definition.after)
    if misfit := registry.misfit(definition.python, *definition.arguments(args, values), more_to_come):
        raise InvalidError([Problem("job", job.name, "params", misfit)])
    return values or None


def read_params(job: Job, params: dict[str, Any] | None) -> dict[str, Any]:
    """The parameters as they can be stored, whatever the job's inputs."""
    try:
        return OrderDefinition.read(job.name, {"params": params or {}}).params
    except InvalidError as error:
        raise InvalidError(replace(problem, section="job") for problem in error.problems) from None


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
        if (incident := alerts.open_incident(job)) and incident.run_id == run.pk:
            alerts.attended(incident.key, actor.name, tx.now, only=Incident.Kind.BEHIND)
        if run.state != RunState.RUNNING:
            endings.end(tx, job, run, cancellation(actor.name))
            tx.wake(followers)  # an earlier success may count again
        else:
            endings.end_lingering(tx, job, run.holder, cancellation(actor.name))
