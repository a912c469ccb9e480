"""Add, suspend, resume, move and remove orders: for Python code, and behind the admin and the commands."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.utils import timezone

from scheduling import access
from scheduling.access import audit
from scheduling.access.audit import Actor
from scheduling.definitions import Entry, OrderDefinition
from scheduling.engine import order_steps, release, transitions
from scheduling.engine.transitions import Transitions
from scheduling.errors import HorologError, InvalidError, NotFoundError, suggestion
from scheduling.models import Calendar, Chain, Order, OrderState, Run, RunState
from scheduling.operations.controls import cancellation
from scheduling.timetables import Timetables, calendars, defaults, localise


def add(chain: Chain | str, id: str | None = None, *, actor: Actor | None = None, **keys: Any) -> Order:
    """Add an order, or replace the one that has this id. `keys` are those of an order in a job file."""
    actor = actor or Actor.local("python")
    chain = chain if isinstance(chain, Chain) else access.find(access.chains(actor.user), chain)
    entry = Entry.read(OrderDefinition, str(uuid.uuid4().hex[:12] if id is None else id), keys)
    with release.deciding(timezone.now()) as changes:
        return store(changes, chain, entry, actor)


def find(chain: str, id: str, user: Any = None) -> Order:
    order = access.find(access.chains(user), chain).orders.filter(name=id).first()
    if not order:
        raise NotFoundError(f"The chain {chain} has no order {id!r}.")
    return order


def store(changes: Transitions, chain: Chain, entry: Entry[OrderDefinition], actor: Actor) -> Order:
    existing = _lock(changes, chain, entry.name)
    access.require(actor, "change_order" if existing else "add_order", chain)
    chain = Chain.objects.get(pk=chain.pk)
    timetables = Timetables()
    definition = complete(entry, chain, existing, timetables, changes)
    if definition.schedule:
        due = timetables.of(definition).next_after(changes.now)
    else:
        due = definition.start_at and localise(definition.start_at, definition)

    if existing:
        _withdraw(changes, existing, actor)
    order = Order(
        pk=existing.pk if existing else None, chain=chain, name=entry.name, keys=definition.stored()
    )
    order.source, order.params, order.due_at = entry.source, definition.params, due or changes.now
    order.state, order.changed_at, order.suspending = OrderState.WAITING, changes.now, definition.suspended
    order.reason = f"Added as suspended by {actor.name}." if definition.suspended else ""
    order.save()
    if definition.schedule or existing:
        used = calendars.used_by(definition.schedule, timetables.calendars)
        order.calendars.set(Calendar.objects.filter(name__in=used))
    if definition.schedule and not due:
        changes.set(order, step=existing.step if existing else "")
        order_steps.move_on(changes, order, None, OrderState.DONE)
    else:
        order_steps.enter(changes, order, order_steps.entry_step(order))
    _record(
        changes,
        actor,
        "changed" if existing else "created",
        order,
        existing.keys if existing else {},
        order.keys,
    )
    return order


def complete(
    entry: Entry[OrderDefinition],
    chain: Chain,
    old: Order | None,
    timetables: Timetables,
    changes: Transitions,
) -> OrderDefinition:
    """The definition as it would be stored, checked against its chain."""
    definition = entry.definition
    with_jobs = [step.label for step in chain.definition.steps if step.job]
    for key, label in (("step", definition.step), ("end_step", definition.end_step)):
        if label and label not in with_jobs:
            message = f"{label!r} is not a step of {chain.name} that has a job.{suggestion(label, with_jobs)}"
            raise InvalidError([entry.problem(key, message)])
    if not (definition.schedule or definition.start_at):
        return definition
    return defaults.complete(entry, old.definition if old else None, timetables, changes.now)


def suspend(order: Order, actor: Actor | None = None) -> None:
    """A running step finishes first."""
    with _changing(order, actor, "suspended") as (changes, order, actor):
        if order.state not in (OrderState.WAITING, OrderState.RUNNING):
            raise HorologError(f"The order {order.name} is {order.state}, so it cannot be suspended.")
        reason = f"Suspended by {actor.name}."
        if order.state == OrderState.RUNNING:
            changes.set(order, suspending=True, reason=reason)
        else:
            _withdraw(changes, order, actor)
            order_steps.set_state(changes, order, OrderState.SUSPENDED, reason)


def resume(order: Order, actor: Actor | None = None) -> None:
    """A suspended or failed order tries its step again."""
    with _changing(order, actor, "resumed") as (changes, order, actor):
        if order.suspending:
            changes.set(order, suspending=False, reason="")
            return
        chain = order.chain.definition
        at_job = order.step in chain.labels and chain.step(order.step).job
        if order.state not in (OrderState.SUSPENDED, OrderState.FAILED) or not at_job:
            raise HorologError(
                f"The order {order.name} is {order.state} at {order.step}. Move it to a step instead."
            )
        order_steps.enter(changes, order, chain.step(order.step), delayed=False)


def move(order: Order, step: str, actor: Actor | None = None) -> None:
    """A suspended order stays suspended at its new step; any other starts there at once."""
    with _changing(order, actor, "moved") as (changes, order, actor):
        chain = order.chain.definition
        if step not in chain.labels:
            raise NotFoundError(f"{order.chain.name} has no step {step!r}.{suggestion(step, chain.labels)}")
        _withdraw(changes, order, actor)
        changes.set(
            order, suspending=order.state == OrderState.SUSPENDED, due_at=min(order.due_at, changes.now)
        )
        order_steps.move_on(changes, order, chain.step(step), OrderState.DONE, f"Moved by {actor.name}.")


def remove(order: Order, actor: Actor | None = None) -> None:
    """Its runs stay in their jobs' history."""
    with _changing(order, actor, "removed", "delete_order") as (changes, order, actor):
        _withdraw(changes, order, actor)
        Order.objects.filter(pk=order.pk).delete()


def reschedule(changes: Transitions, order: Order, actor: Actor) -> None:
    """A calendar changed: an order that waits for its next round may now be due at another time."""
    locked = _lock(changes, order.chain, order.name)
    if locked and locked.state == OrderState.WAITING and locked.due_at > changes.now:
        due = Timetables().of(locked.definition).next_after(changes.now)
        if due != locked.due_at:
            _withdraw(changes, locked, actor)
            changes.set(locked, due_at=due or changes.now)
            order_steps.move_on(
                changes, locked, order_steps.entry_step(locked) if due else None, OrderState.DONE
            )


def refit(changes: Transitions, order: Order, actor: Actor) -> str:
    """Its chain changed: have it wait for the job that its step now names, or say what prevents that."""
    chain, definition = order.chain.definition, order.definition
    with_jobs = [step.label for step in chain.steps if step.job]
    if gone := {definition.step, definition.end_step} - {None, *with_jobs}:
        return f"the order {order.name} names the step {gone.pop()!r}. Change or remove the order first."
    run = Run.objects.filter(order=order, finished_at=None).select_related("job").first()
    label = order_steps.entry_step(order).label if order.due_at > changes.now and run else order.step
    if label not in with_jobs:
        return f"the order {order.name} is at the step {label!r}. Move or remove the order first."
    if run and (run.step, run.job.name) != (label, chain.step(label).job):
        _withdraw(changes, order, actor)
        order_steps.enter(changes, order, chain.step(label))
    return ""


@contextmanager
def _changing(
    order: Order, actor: Actor | None, action: str, permission: str = "change_order"
) -> Iterator[tuple[Transitions, Order, Actor]]:
    actor = actor or Actor.local("python")
    access.require(actor, permission, order.chain)
    with release.deciding(timezone.now()) as changes:
        if not (locked := _lock(changes, order.chain, order.name)):
            raise NotFoundError(f"The order {order.name} is no longer there.")
        old = {"state": locked.state, "step": locked.step}
        yield changes, locked, actor
        _record(changes, actor, action, locked, old, {"state": locked.state, "step": locked.step})


def _lock(changes: Transitions, chain: Chain, name: str) -> Order | None:
    """The order may move to any of its chain's jobs meanwhile, so all of them are locked before it."""
    changes.flush()
    transitions.lock_jobs_by_id(chain.jobs.values_list("pk", flat=True))
    order_id = chain.orders.filter(name=name).values_list("pk", flat=True).first()
    return order_steps.lock_order(order_id) if order_id else None


def _withdraw(changes: Transitions, order: Order, actor: Actor) -> None:
    """End the run that waits for the order, without moving the order."""
    if run := Run.objects.filter(order=order, finished_at=None).first():
        if run.state == RunState.RUNNING:
            raise HorologError(
                f"The order {order.name} is running as run {run.pk}. Wait for that, or cancel it."
            )
        changes.end(run, run.job, cancellation(actor.name))
        changes.flush()


def _record(
    changes: Transitions, actor: Actor, action: str, order: Order, old: dict[str, Any], new: dict[str, Any]
) -> None:
    record = changes.add(audit.change(actor, action, order.chain, changes.now, old, new))
    record.section, record.name = "order", f"{order.chain.name}/{order.name}"
