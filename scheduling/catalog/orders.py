"""Stores orders, and keeps them in step with their chains and calendars."""

from scheduling import access
from scheduling.access import audit
from scheduling.access.audit import Actor
from scheduling.definitions import Entry, OrderDefinition
from scheduling.engine.core.transitions import Transaction
from scheduling.engine.orders import changes, order_params, replacements, steps
from scheduling.errors import InvalidError, suggestion
from scheduling.models import Chain, Order, OrderState, Run
from scheduling.timetables import Timetables, defaults


def store(
    tx: Transaction, chain: Chain, entry: Entry[OrderDefinition], actor: Actor, wait: bool = True
) -> Order:
    """Add the order, or replace the one that has its id.

    Without `wait`, an order that another transaction has locked is replaced after the commit.
    """
    try:
        existing, is_busy = steps.lock(tx, chain, entry.name, wait), False
    except steps.BusyError:
        existing, is_busy = chain.orders.filter(name=entry.name).first(), True
    access.require(actor, "change_order" if existing else "add_order", chain)
    if existing:
        access.require_unchanged(actor, existing)
    chain = Chain.objects.get(pk=chain.pk)
    definition = complete(entry, chain, existing, Timetables(), tx)
    order_params.refuse_order(chain, entry, definition)

    action, old = ("changed", existing.definition.stored()) if existing else ("created", {})
    order = existing or Order.objects.create(
        chain=chain, name=entry.name, keys={}, state=OrderState.WAITING, due_at=tx.now, changed_at=tx.now
    )
    order.chain = chain
    if existing and is_busy:
        replacements.leave(order, definition, actor)
        order.definition, order.params = definition, definition.params
    else:
        (steps.replace if existing else steps.begin)(tx, order, definition, actor)
    tx.add(audit.record_order(actor, action, order, tx.now, old, definition.stored()))
    return order


def edit(tx: Transaction, chain: Chain, entry: Entry[OrderDefinition], actor: Actor) -> Order:
    """Store a file's order. Unlike adding it again, that drops no round and ends no suspension."""
    order = steps.lock(tx, chain, entry.name)
    if not order or order.problem:
        return store(tx, chain, entry, actor)
    old, new = order.definition, complete(entry, chain, order, Timetables(), tx)
    only_labels = old.model_copy(update={"title": new.title, "priority": new.priority}) == new
    if not (only_labels or (old.schedule and new.schedule and changes.is_in_round(tx, order))):
        stays_held = order.state == OrderState.SUSPENDED and old.suspended == new.suspended
        stored = store(tx, chain, entry, actor)
        if stays_held and stored.state == OrderState.WAITING:
            tx.flush()
            changes.suspend(tx, stored, order.reason, actor)
        return stored
    access.require(actor, "change_order", chain)
    order_params.refuse_order(chain, entry, new)
    changes.amend(tx, order, new)
    if new.suspended and not old.suspended and order.state != OrderState.SUSPENDED:
        changes.suspend(tx, order, f"Suspended by {actor.name}.", actor)
    tx.add(audit.record_order(actor, "changed", order, tx.now, old.stored(), new.stored()))
    return order


def complete(
    entry: Entry[OrderDefinition],
    chain: Chain,
    old: Order | None,
    timetables: Timetables,
    tx: Transaction,
) -> OrderDefinition:
    """The definition as it would be stored, checked against its chain."""
    if problem := chain.definition.problem:
        raise InvalidError([entry.problem("chain", problem)])
    definition = entry.definition
    with_jobs = [step.label for step in chain.definition.steps if step.job]
    for key, label in (("step", definition.step), ("end_step", definition.end_step)):
        if label and label not in with_jobs:
            message = f"{label!r} is not a step of {chain.name} that has a job.{suggestion(label, with_jobs)}"
            raise InvalidError([entry.problem(key, message)])
    if not (definition.schedule or definition.start_at):
        return definition
    return defaults.complete(entry, old.definition if old else None, timetables, tx.now)


def refit(tx: Transaction, order: Order, actor: Actor) -> str | None:
    """Have the order wait for the job that its step names in the changed chain, or say what prevents that."""
    chain, definition = order.chain.definition, order.definition
    with_jobs = [step.label for step in chain.steps if step.job]
    if gone := {definition.step, definition.end_step} - {None, *with_jobs}:
        return f"the order {order.name} names the step {gone.pop()!r}. Change or remove the order first."
    run = Run.objects.live().filter(order=order).select_related("job").first()
    label = steps.entry_step(order).label if order.due_at > tx.now and run else order.step
    if label not in with_jobs:
        return f"the order {order.name} is at the step {label!r}. Move or remove the order first."
    if run and (run.step, run.job.name) != (label, chain.step(label).job):
        steps.withdraw(tx, order, actor)
        steps.enter(tx, order, chain.step(label))
    return None
