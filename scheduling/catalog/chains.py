"""Stores chains, and the orders that files define."""

from scheduling import access, orders
from scheduling.catalog.applying import ChangeSet, Difference
from scheduling.catalog.owners import Owners
from scheduling.definitions import Bundle, ChainDefinition, Entry, OrderDefinition
from scheduling.definitions.base import FieldError
from scheduling.errors import NotFoundError, Problem, suggestion
from scheduling.models import Chain, Job, OrderState


def store(work: ChangeSet, owners: Owners[Chain], bundle: Bundle) -> None:
    changed = []
    for entry in owners.entries:
        with work.checking(entry):
            if chain := _store_chain(work, owners, entry):
                changed.append((entry, chain))
    work.refuse_if_any_problem()
    for chain_name, order_entry in bundle.orders:
        with work.checking(order_entry):
            _store_order(work, chain_name, order_entry)
    work.changes.flush()
    for entry, chain in changed:
        for order in chain.orders.exclude(state__in=(OrderState.DONE, OrderState.FAILED)):
            if obstacle := orders.refit(work.changes, order, work.actor):
                work.problems.append(entry.problem("steps", obstacle))


def check_steps_still_fit(work: ChangeSet) -> None:
    """A job that is a step must remain a lasting order job, under its name and with its owner."""
    stored = {job.pk: job for job in work.report.jobs}
    for link in Chain.jobs.through.objects.select_related("chain"):
        job, chain = stored.get(link.job_id), link.chain
        if job and (job.definition.temporary or not job.definition.order or job.owner_id != chain.owner_id):
            key = (
                "temporary"
                if job.definition.temporary
                else "order"
                if job.owner_id == chain.owner_id
                else "owner"
            )
            work.problems.append(
                Problem("job", job.name, key, f"it is a step of {access.mention(chain, work.actor.user)}.")
            )
        elif job and all(step.job != job.name for step in chain.definition.steps):
            work.problems.append(
                Problem("job", job.name, "name", f"the chain {chain.name} knows it by its old name.")
            )


def _store_chain(work: ChangeSet, owners: Owners[Chain], entry: Entry[ChainDefinition]) -> Chain | None:
    """Returns the chain if it was there before and has changed."""
    definition, existing = entry.definition, owners.existing(entry)
    jobs = _jobs_of(work, entry, owners.owner_id(entry))
    chain = Chain(pk=existing.pk if existing else None, name=entry.name, owner_id=owners.owner_id(entry))
    chain.title, chain.keys = definition.title, definition.stored()
    chain.source = entry.source or (existing.source if existing else "")
    chain.save()
    chain.jobs.set(jobs)
    chain.groups.set(owners.group_ids(entry))
    work.report.chains.append(chain)
    if existing and (existing.name, existing.definition) == (chain.name, definition):
        work.report.unchanged += 1
        return None
    work.record(chain, existing.keys if existing else None, chain.keys)
    return chain if existing else None


def _jobs_of(work: ChangeSet, entry: Entry[ChainDefinition], owner_id: int | None) -> list[Job]:
    available = access.jobs(work.actor.user).filter(owner=owner_id, retired_at=None)
    jobs = {job.name: job for job in available.filter(name__in=[step.job for step in entry.definition.steps])}
    for index, step in enumerate(entry.definition.steps):
        field = f"steps.{index}.job"
        if not step.job:
            continue
        if step.job not in jobs:
            hint = suggestion(step.job, available.values_list("name", flat=True)[:5000])
            raise FieldError(field, f"{step.job!r} is not a job of this chain's owner.{hint}")
        job = jobs[step.job].definition
        if not job.order or job.temporary:
            raise FieldError(field, f"{step.job!r} must have `order = true`, and not be temporary.")
        if bool(job.retries) != (step.on_error == "setback"):
            advice = f'{step.job} is tried again only with both its `retries` and on_error = "setback".'
            work.report.warnings.append(entry.problem(f"steps.{index}.on_error", advice))
    return list(jobs.values())


def _store_order(work: ChangeSet, chain_name: str, entry: Entry[OrderDefinition]) -> None:
    try:
        chain = access.find(
            access.chains(work.actor.user), chain_name if "/" in chain_name else f"/{chain_name}"
        )
    except NotFoundError as error:
        raise FieldError("chain", str(error)) from None
    existing = chain.orders.filter(name=entry.name).first()
    new = orders.complete(entry, chain, existing, work.timetables, work.changes).stored()
    if existing and existing.keys == new:
        work.report.unchanged += 1
        return
    orders.store(work.changes, chain, entry, work.actor)
    action, old = ("changed", existing.keys) if existing else ("created", {})
    work.report.differences.append(
        Difference.between("order", f"{chain.name}/{entry.name}", action, old, new)
    )
