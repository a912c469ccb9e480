"""Everything that is defined, as a job file that gives the same jobs in an empty database."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from scheduling.definitions import DEFAULT_CLASS, JobDefinition
from scheduling.files.writing import write_table
from scheduling.models import Calendar, Chain, Job, JobState, Lock, Order, OrderState, ProcessClass
from scheduling.timetables import Timetables


def export(now: datetime, warn: Callable[[str], None]) -> Iterator[str]:
    """The text of each table. `warn` hears of what a job file cannot say."""
    for process_class in ProcessClass.objects.all():
        if (keys := process_class.definition.stored()) or process_class.name != DEFAULT_CLASS:
            yield write_table(("classes", process_class.name), keys)
        if process_class.paused:
            warn(f"The class {process_class.name} is paused, which a job file cannot say.")
    for lock in Lock.objects.all():
        yield write_table(("locks", lock.name), lock.definition.stored())
    for calendar in Calendar.objects.all():
        yield write_table(("calendars", calendar.name), calendar.definition.stored())
    timetables = Timetables()
    for job, definition in _jobs():
        is_over = bool(definition.schedule) and not timetables.of(definition).next_after(now)
        keys = _titled(definition.stored()) | {"paused": _pause(job, definition.paused, is_over)}
        title = "/".join(filter(None, [keys.pop("owner", None), job.name]))
        yield write_table(("jobs", title), {key: value for key, value in keys.items() if value is not None})
    for chain in Chain.objects.order_by("name", "owner__username"):
        keys = {key: value for key, value in chain.definition.stored().items() if key != "owner"}
        yield write_table(("chains", chain.full_name), keys)
        for order in chain.orders.filter(keys__has_key="schedule").order_by("name"):
            if timetables.of(order.definition).next_after(now):
                yield write_table(("orders", chain.full_name, order.name), _order_keys(order))
            else:
                warn(
                    f"The order {order.name} of {chain.full_name} has no due time left, and is not exported."
                )


def _jobs() -> Iterator[tuple[Job, JobDefinition]]:
    for job in (
        Job.objects.filter(retired_at=None).select_related("revision").order_by("name", "owner").iterator()
    ):
        yield job, JobDefinition.model_validate_json(job.revision.text)


def _titled(keys: dict[str, Any]) -> dict[str, Any]:
    return dict(sorted(keys.items(), key=lambda item: item[0] != "title"))


def _pause(job: Job, defined: str | None, is_over: bool) -> str | None:
    """A job that must not start by itself now comes back paused, whatever holds it."""
    if job.state == JobState.ACTIVE:
        return "It has no due time left." if is_over else None
    if defined and job.reason.endswith(defined):
        return defined
    return f"{job.state} when exported: {job.reason}".rstrip(": ")[:500]


def _order_keys(order: Order) -> dict[str, Any]:
    keys = _titled(order.definition.stored())
    keys.pop("suspended", None)
    return keys | ({"suspended": True} if order.state == OrderState.SUSPENDED or order.suspending else {})
