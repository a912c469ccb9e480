"""How an order moves through its chain. A move commits together with the outcome that causes it."""

from datetime import datetime, timedelta

from scheduling.definitions import Step
from scheduling.engine.transitions import Transitions
from scheduling.models import Job, Order, OrderState, Reason, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome
from scheduling.models.run import FAILURES
from scheduling.timetables import INSTANT, Timetables


def lock_order(order_id: int) -> Order:
    return Order.objects.select_for_update(no_key=True, of=["self"]).select_related("chain").get(pk=order_id)


def sets_back(order: Order) -> bool:
    return order.chain.definition.step(order.step).on_error == "setback"


def entry_step(order: Order) -> Step:
    chain = order.chain.definition
    return chain.step(order.definition.step) if order.definition.step else chain.steps[0]


def set_state(changes: Transitions, order: Order, state: str, reason: str = "") -> None:
    changes.set(order, state=state, reason=reason, changed_at=changes.now)


def enter(changes: Transitions, order: Order, step: Step, delayed: bool = True) -> None:
    """Put an order that has no live run at a step, to wait there or, if it is being suspended, to stay."""
    changes.set(order, step=step.label)
    if order.suspending:
        changes.set(order, suspending=False)
        set_state(changes, order, OrderState.SUSPENDED, order.reason)
        return
    not_before = max(changes.now, order.due_at) + timedelta(seconds=step.delay if delayed else 0)
    set_state(changes, order, OrderState.WAITING)
    changes.create(
        _job_of(order, step),
        Trigger.ORDER,
        order.due_at,
        order_id=order.pk,
        step=step.label,
        priority=order.definition.priority,
        params=order.params,
        not_before=not_before if not_before > changes.now else None,
    )


def after_step(
    changes: Transitions, order: Order, run: Run, outcome: Outcome, retried: bool, job_stopped: bool
) -> None:
    chain = order.chain.definition
    step = chain.step(order.step)
    cause = f"Run {run.pk} at {step.label} ended as {run.state}. {run.message}".strip()
    if retried:
        set_state(changes, order, OrderState.SUSPENDED if order.suspending else OrderState.WAITING, cause)
        changes.set(order, suspending=False)
        return
    if outcome.params:
        changes.set(order, params=order.params | outcome.params)

    if run.state == RunState.SUCCEEDED:
        following = None if step.label == order.definition.end_step else chain.after(step)
        move_on(changes, order, following, OrderState.DONE)
    elif run.state not in FAILURES or step.on_error == "suspend":
        changes.set(order, suspending=False)
        set_state(changes, order, OrderState.SUSPENDED, cause)
    elif job_stopped:
        enter(changes, order, step, delayed=False)
    else:
        move_on(changes, order, chain.step(step.error) if step.error else None, OrderState.FAILED, cause)


def move_on(changes: Transitions, order: Order, step: Step | None, ending: str, reason: str = "") -> None:
    """To `step`; or, if there is none or it has no job, to the order's `ending` and its next round."""
    if step and step.job:
        enter(changes, order, step)
        return
    changes.set(order, step=step.label if step else order.step)
    if due := _next_round(changes, order):
        changes.set(order, due_at=due)
        enter(changes, order, entry_step(order))
    else:
        changes.set(order, suspending=False)
        set_state(changes, order, ending, reason)


def _next_round(changes: Transitions, order: Order) -> datetime | None:
    """Due times that passed while the order was in its chain are recorded as skipped."""
    timetable = Timetables().of(order.definition)
    now = max(changes.now, order.due_at)
    if (first := timetable.next_after(order.due_at)) and first <= now:
        step, count = entry_step(order), timetable.count_in(order.due_at + INSTANT, now)
        job = _job_of(order, step)
        record = changes.create(job, Trigger.ORDER, first, order_id=order.pk, step=step.label, covers=count)
        changes.set(record, last_due_at=timetable.last_in(first, now) if count > 1 else None)
        message = "The order had not finished its earlier round."
        changes.end(record, job, Outcome(RunState.SKIPPED, Reason.MAX_INSTANCES, message))
    return timetable.next_after(now)


def _job_of(order: Order, step: Step) -> Job:
    return order.chain.jobs.get(name=step.job)
