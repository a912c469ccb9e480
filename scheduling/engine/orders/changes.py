"""What is done to an order from outside its steps: an edit, a suspension, a resumption, its removal."""

from datetime import timedelta

from scheduling import alerts
from scheduling.access.audit import SCHEDULER, Actor
from scheduling.definitions import OrderDefinition, Step, versions
from scheduling.engine.core.transitions import Transaction
from scheduling.engine.orders import steps
from scheduling.engine.work import gaps
from scheduling.models import (
    Order,
    OrderState,
    Run,
)
from scheduling.timetables import Timetables


def amend(tx: Transaction, order: Order, definition: OrderDefinition) -> None:
    """Give a locked order another definition where it stands. What its steps have added stays."""
    old, order.definition = order.definition.params, definition
    added = {key: value for key, value in order.params.items() if key not in old or key in definition.params}
    edited = {key: value for key, value in definition.params.items() if key not in old or old[key] != value}
    tx.set(order, keys=versions.dump(definition), params=added | edited)
    for run in Run.objects.waiting().filter(order=order):
        tx.set(run, params=order.params, priority=definition.priority)
    steps.link_calendars(order, Timetables())


def is_in_round(tx: Transaction, order: Order) -> bool:
    """Whether the order is due and unfinished. If it is suspended, only if a step has run."""
    if order.state == OrderState.SUSPENDED:
        return steps.runs_of_round(order).exclude(started_at=None).exists()
    return order.state in (OrderState.WAITING, OrderState.RUNNING) and order.due_at <= tx.now


def suspend(tx: Transaction, order: Order, reason: str, actor: Actor) -> None:
    """Hold a locked order that is under way. A running step finishes first."""
    if order.state == OrderState.RUNNING:
        tx.set(order, suspending=True, reason=reason)
    else:
        run = steps.withdraw(tx, order, actor)
        steps.hold(tx, order, reason, run.not_before if run else None)


def remove(tx: Transaction, order: Order, actor: Actor) -> None:
    steps.withdraw(tx, order, actor)
    gaps.excuse(gaps.of_order(order), f"Its order was removed by {actor.name}.")
    alerts.order_removed(order, actor.name, tx.now)
    Order.objects.filter(pk=order.pk).delete()


def step_to_resume(order: Order) -> str:
    """Where the order goes on: for a failed order, at the step that failed.

    If its error step failed too, that comes first.
    """
    if order.state != OrderState.FAILED:
        return order.step
    failed = None if order.bad_input else steps.last_failure(order)
    if failed and (not order.failed_step or failed == steps.runs_of_round(order).last()):
        return failed.step
    return order.failed_step or order.step


def resume(tx: Transaction, order: Order, step: Step) -> None:
    """Put a suspended or failed order at this step. A wait that its suspension broke off goes on."""
    # The wait may have been shortened by an edit since, or set by a clock that was ahead.
    longest = timedelta(seconds=max([step.delay, *steps.job_of(order, step).definition.retries]))
    until = min(order.not_before or tx.now, max(tx.now, order.due_at) + longest)
    tx.set(order, error_rounds={}, bad_input="")
    steps.enter(tx, order, step, until)


def reject_input(tx: Transaction, order: Order, cause: str) -> None:
    """Fail a locked order, even one that is done, because its first step was given incomplete input."""
    if (
        order.bad_input
        or order.problem
        or not (run := steps.runs_of_round(order).exclude(started_at=None).last())
    ):
        return
    tx.set(order, bad_input=cause, failed_step=steps.entry_step(order).label)
    if order.state != OrderState.RUNNING:
        steps.withdraw(tx, order, SCHEDULER)
        steps.fail(tx, order, None, run, cause)
