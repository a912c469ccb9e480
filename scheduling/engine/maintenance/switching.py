"""Begins and ends maintenance, also unaided when the database has gone back in time."""

import logging
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Max

from scheduling import alerts
from scheduling.access import audit
from scheduling.access.audit import SCHEDULER, Actor
from scheduling.engine.core import committing, tick
from scheduling.engine.core.transitions import Transaction
from scheduling.engine.maintenance.clock_jumps import SLACK
from scheduling.engine.work import gaps
from scheduling.models import Change, Duty, Gap, Job, Line, Maintenance, Order, Reason, Run, RunState, Stretch
from scheduling.models.maintenance import DOUBTFUL_FILE

SUBJECT = ("maintenance", "maintenance")

logger = logging.getLogger(__name__)


class Mark(NamedTuple):
    """That a run has started or ended, as it is remembered outside the database."""

    run_id: int
    holder: str
    has_ended: bool
    #: As a timestamp, on the database's clock.
    at: float


def lock_current(tx: Transaction) -> Maintenance | None:
    """The maintenance that is on or planned. Whoever changes one, or adds one, holds this lock."""
    Duty.objects.get_or_create(name="maintenance", defaults={"expires_at": tx.now})
    Duty.objects.select_for_update().get(name="maintenance")
    return Maintenance.current(tx.now)


def store(tx: Transaction, row: Maintenance, actor: Actor, action: str) -> None:
    row.save()
    times = {"from": row.begins_at, "until": row.ends_at}
    facts = {name: moment.isoformat(" ", "seconds") for name, moment in times.items() if moment}
    tx.add(audit.record(actor, action, SUBJECT, tx.now, new=facts | {"reason": row.reason}))


def end(tx: Transaction, row: Maintenance, actor: Actor, skip: bool) -> None:
    """End a maintenance that is on, or call off one that is planned."""
    if row.begins_at > tx.now:
        store(tx, row, actor, "cancelled")
        row.delete()
        return
    row.ends_at, row.skips_up_to = tx.now, _last_run_id() if skip else None
    store(tx, row, actor, "skipped" if skip else "ended")
    if skip:
        left_out = Gap.objects.open().filter(
            run__reason=Reason.MAINTENANCE, run__finished_at__gte=row.begins_at
        )
        gaps.excuse(left_out, f"Maintenance was ended with skip by {actor.name}.")
    tx.freed_lines.add(Line.of_maintenance())
    if row.restored_at:
        alerts.restore_answered(tx.now)


def unseen_since(now: datetime) -> datetime | None:
    """The earliest time before now that no Beat has seen to, if there is one."""
    last_at_work = Stretch.objects.aggregate(at=Max("ended_at"))["at"]
    silent_since = last_at_work if last_at_work and last_at_work < now - SLACK else now
    earliest = min(silent_since, tick.read_agenda().first)
    return earliest if earliest < now else None


def doubt_file(tx: Transaction, order: Order, changed_at: datetime) -> None:
    """Have a skip drop the order of a file that was there in a time that may have been forgotten."""
    if any(each.doubted_until and changed_at <= each.doubted_until for each in Maintenance.in_force(tx.now)):
        tx.set(order, due_at=min(changed_at, order.due_at))
        tx.flush()
        Run.objects.live().filter(order=order).update(origin=DOUBTFUL_FILE, due_at=order.due_at)


def installation() -> str | None:
    """What tells this installation from others, and is in each of its backups: when it got its first job."""
    created = Job.objects.order_by("pk").values_list("created_at", flat=True).first()
    return f"{created:%Y%m%d-%H%M%S}-{created.microsecond // 1000:03}" if created else None


def check_marks(marks: list[Mark], now: datetime) -> None:
    """Begin maintenance if the database has forgotten one of these. Each was made after its commit."""
    if not any(_is_forgotten(mark, now) for mark in marks):
        return
    with committing.transaction(now) as tx:
        row = lock_current(tx) or Maintenance(begins_at=now)
        if not (forgotten := [mark for mark in marks if _is_forgotten(mark, now)]):
            return
        last = datetime.fromtimestamp(max(mark.at for mark in forgotten), now.tzinfo)
        first = _last_known(last)
        row.begins_at, row.ends_at, row.by = min(row.begins_at, now), None, SCHEDULER.name
        row.restored_at, row.restored_up_to = max(now, last), _last_run_id()
        row.reason = f"The database has forgotten what happened from {_written(first)} to {_written(last)}."
        store(tx, row, SCHEDULER, "began")
        alerts.database_restored(row.reason, now)
    logger.warning("database_restored %s Maintenance has begun.", row.reason)


def _is_forgotten(mark: Mark, now: datetime) -> bool:
    at = datetime.fromtimestamp(mark.at, now.tzinfo)
    found = Run.objects.filter(pk=mark.run_id).values_list("holder", "state", "finished_at").first()
    if found:
        holder, state, finished_at = found
        was_rescued_since = state == RunState.LOST and finished_at and finished_at > at + SLACK
        if holder == mark.holder and (not mark.has_ended or (finished_at and not was_rescued_since)):
            return False
    if at > now + SLACK or Maintenance.objects.filter(restored_at__gte=at).exists():
        return False
    return bool(found) or not _was_pruned(mark.run_id, now - at)


def _was_pruned(run_id: int, age: timedelta) -> bool:
    """A recovery makes PostgreSQL's ids jump, so for a fresh run a higher id alone proves nothing."""
    later = Run.objects.filter(pk__gt=run_id)
    return (later if age > timedelta(days=1) else later.exclude(started_at=None)).exists()


def _last_known(before: datetime) -> datetime:
    """The latest time before that of which the database has a trace."""
    traces = [(Run, "finished_at"), (Stretch, "ended_at"), (Change, "at")]
    times = [
        model._default_manager.filter(**{f"{column}__lt": before}).aggregate(at=Max(column))["at"]
        for model, column in traces
    ]
    return max(filter(None, times), default=before)


def _last_run_id() -> int:
    return Run.objects.aggregate(last=Max("pk"))["last"] or 0


def _written(moment: datetime) -> str:
    return moment.isoformat(" ", "seconds")
