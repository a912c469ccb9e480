"""How an order moves through its chain. A move commits together with the outcome that causes it."""

from datetime import datetime, timedelta

from django.db import transaction

from scheduling import alerts
from scheduling.access.audit import Actor
from scheduling.definitions import Step
from scheduling.engine.core import locking
from scheduling.engine.core.transitions import Transaction
from scheduling.engine.work import gaps
from scheduling.errors import HorologError
from scheduling.models import Chain, Incident, Job, Order, OrderState, Reason, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome, cancellation
from scheduling.models.states import DONE, FAILURES
from scheduling.timetables import INSTANT, Timetables


def lock(tx: Transaction, chain: Chain, name: str) -> Order | None:
    """Lock the order of this name. If it is under way, first the chain's jobs, to any of which it may move.

    A new or resting order locks no job, since the transaction may be a caller's and last long.
    """
    tx.flush()
    order_id = chain.orders.filter(name=name).values_list("pk", flat=True).first()
    if not order_id:
        return None
    while True:
        is_under_way = Run.objects.live().filter(order=order_id).exists()
        with transaction.atomic():
            if is_under_way:
                locking.lock_jobs_by_id(chain.jobs.values_list("pk", flat=True))
            try:
                order = locking.lock_order(order_id)
            except Order.DoesNotExist:
                return None
            if is_under_way or not Run.objects.live().filter(order=order_id).exists():
                return order
            transaction.set_rollback(True)  # which lets go of the order, so that the jobs come first


def misfit(order: Order, run: Run, job: Job) -> Outcome | None:
    """The outcome for a step that its chain no longer has. Adding an order does not lock out an edit."""
    chain = order.chain.definition
    if chain.problem or (run.step in chain.labels and chain.step(run.step).job == job.name):
        return None
    return Outcome(RunState.SKIPPED, Reason.REDEFINED, "Its chain changed while the order was being added.")


def withdraw(tx: Transaction, order: Order, actor: Actor) -> None:
    """End the run that waits for the order, without moving the order."""
    if not (run := Run.objects.live().filter(order=order).first()):
        return
    if run.state == RunState.RUNNING:
        raise HorologError(f"The order {order.name} is running as run {run.pk}. Wait for that, or cancel it.")
    job = locking.lock_job(run.job_id)
    tx.end(run, job, cancellation(actor.name))
    tx.flush()


def sets_back(order: Order) -> bool:
    """Whether a failure at the order's step is tried again."""
    chain = order.chain.definition
    return not order.problem and order.step in chain.labels and chain.step(order.step).on_error == "setback"


def handles_failure(order: Order) -> bool:
    """Whether the chain says what follows a failure at the order's step."""
    chain = order.chain.definition
    step = chain.step(order.step) if not order.problem and order.step in chain.labels else None
    return bool(step and (step.error or step.on_error))


def ending_at(order: Order, step: Step) -> OrderState:
    """How the order ends if this step is its last."""
    is_wanted = step.label == order.definition.end_step
    is_failure = not is_wanted and order.chain.definition.ends_in_failure(step.label, order.definition.step)
    return OrderState.FAILED if is_failure else OrderState.DONE


def entry_step(order: Order) -> Step:
    chain = order.chain.definition
    return chain.step(order.definition.step) if order.definition.step else chain.steps[0]


def set_state(tx: Transaction, order: Order, state: str, reason: str = "") -> None:
    tx.set(order, state=state, reason=reason, changed_at=tx.now)


def enter(tx: Transaction, order: Order, step: Step, delayed: bool = True) -> None:
    """Put an order that has no live run at a step, to wait there or, if it is being suspended, to stay."""
    tx.set(order, step=step.label)
    if order.suspending:
        tx.set(order, suspending=False)
        set_state(tx, order, OrderState.SUSPENDED, order.reason)
        return
    not_before = max(tx.now, order.due_at) + timedelta(seconds=step.delay if delayed else 0)
    set_state(tx, order, OrderState.WAITING)
    tx.create(
        _job_of(order, step),
        Trigger.ORDER,
        order.due_at,
        order_id=order.pk,
        piece=-order.pk,  # the same each time that the order comes to this step within a round
        step=step.label,
        priority=order.definition.priority,
        params=order.params,
        not_before=not_before if not_before > tx.now else None,
    )


def after_step(
    tx: Transaction, order: Order, run: Run, outcome: Outcome, retried: bool, job_stopped: bool
) -> bool:
    """Move the order on or keep it, as its step's outcome calls for. True if it needs a person."""
    cause = _told(run)
    if retried:
        set_state(tx, order, OrderState.SUSPENDED if order.suspending else OrderState.WAITING, cause)
        tx.set(order, suspending=False)
        return False
    if outcome.params:
        tx.set(order, params=order.params | outcome.params)
    if problem := order.problem or Timetables().problem(order.definition):
        return _suspend(tx, order, run, f"{cause} {problem}")
    chain = order.chain.definition
    if order.step not in chain.labels:
        return _suspend(tx, order, run, cause)
    step = chain.step(order.step)
    if run.state in DONE:
        following = None if step.label == order.definition.end_step else chain.after(step)
        if (following and following.job) or ending_at(order, following or step) == OrderState.DONE:
            move_on(tx, order, following, OrderState.DONE)
            return False
        failed = Run.objects.filter(order=order, state__in=FAILURES).order_by("pk").last()
        cause = _told(failed) if failed else f"Only an error leads to {(following or step).label}."
        alerts.order_in_trouble(Incident.Kind.ORDER_FAILED, order, failed or run, cause, tx.now)
        move_on(tx, order, following, OrderState.FAILED, cause)
        return False
    if run.state not in FAILURES or step.on_error == "suspend":
        return _suspend(tx, order, run, cause)
    if job_stopped:
        enter(tx, order, step, delayed=False)
        return False
    following = chain.step(step.error) if step.error else None
    has_failed = not (following and following.job)
    if has_failed:
        alerts.order_in_trouble(Incident.Kind.ORDER_FAILED, order, run, cause, tx.now)
    move_on(tx, order, following, OrderState.FAILED, cause)
    return has_failed


def move_on(tx: Transaction, order: Order, step: Step | None, ending: str, reason: str = "") -> None:
    """Move the order to `step`. If there is none, or it has no job, to its next round or its `ending`."""
    if step and step.job:
        enter(tx, order, step)
        return
    tx.set(order, step=step.label if step else order.step)
    if ending == OrderState.DONE:
        tx.flush()
        gaps.after_order(order)
        alerts.order_closed(order, "is done", tx.now)
    if due := _next_round(tx, order):
        tx.set(order, due_at=due)
        enter(tx, order, entry_step(order))
    else:
        tx.set(order, suspending=False)
        set_state(tx, order, ending, reason)


def reschedule(tx: Transaction, order: Order, actor: Actor) -> None:
    """Give an order that waits for its next round its due time as its schedule gives it now."""
    locked = lock(tx, order.chain, order.name)
    if locked and not locked.problem and locked.state == OrderState.WAITING and locked.due_at > tx.now:
        due = Timetables().of(locked.definition).next_after(tx.now)
        if due != locked.due_at:
            withdraw(tx, locked, actor)
            tx.set(locked, due_at=due or tx.now)
            move_on(tx, locked, entry_step(locked) if due else None, OrderState.DONE)


def _told(run: Run) -> str:
    return f"Run {run.pk} at {run.step} ended as {run.state}. {run.message}".strip()


def _suspend(tx: Transaction, order: Order, run: Run, cause: str) -> bool:
    """Park the order after this run. True unless a person brought that about."""
    tx.set(order, suspending=False)
    set_state(tx, order, OrderState.SUSPENDED, cause)
    if needs_a_person := run.state != RunState.CANCELLED and run.reason != Reason.PERSON:
        alerts.order_in_trouble(Incident.Kind.SUSPENDED, order, run, cause, tx.now)
    return needs_a_person


def _next_round(tx: Transaction, order: Order) -> datetime | None:
    """When the order is next due. Due times that passed while it was in its chain are skipped."""
    timetable = Timetables().of(order.definition)
    now = max(tx.now, order.due_at)
    if (first := timetable.next_after(order.due_at)) and first <= now:
        step, count = entry_step(order), timetable.count_in(order.due_at + INSTANT, now)
        last = timetable.last_in(first, now) or first
        why = Outcome(RunState.SKIPPED, Reason.MAX_INSTANCES, "The order had not finished its earlier round.")
        job = _job_of(order, step)
        tx.pass_over(job, Trigger.ORDER, first, last, count, why, order_id=order.pk, step=step.label)
    return timetable.next_after(now)


def _job_of(order: Order, step: Step) -> Job:
    return order.chain.jobs.get(name=step.job)
