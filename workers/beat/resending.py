"""Sends again the runs whose message was lost, without adding to a queue that is merely long.

A queue is first in, first out. So a run that is still queued, and was sent well before the oldest message
in its queue, has no message there.
"""

import json
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.db.models import Q

from scheduling.db import sql
from scheduling.engine.transitions import Delivery
from scheduling.models import Revision, Run, RunState
from workers.transport import broker, dispatch

IN_FLIGHT = timedelta(seconds=1)
CLOCK_ERROR = timedelta(minutes=1)
INSPECTED = 50
BATCH = 1000

_QUEUED = "WHERE state = 'queued' AND process_class_id = %s ORDER BY sent_at"


def resend_lost(now: datetime) -> int:
    return sum(
        _resend(class_id, now) for class_id in sql.distinct(Run, "process_class_id", "state = 'queued'")
    )


def _resend(class_id: int, now: datetime) -> int:
    """Send a class's lost messages again. Usually its earliest and latest run show that there are none."""
    earliest, latest = (
        sql.select(Run, f"{_QUEUED} {direction} LIMIT 1", class_id) for direction in ("ASC", "DESC")
    )
    if not (earliest and latest and (oldest := _oldest_message(earliest[0].queue, now))):
        return 0
    since, until = oldest - IN_FLIGHT, now + CLOCK_ERROR
    if all(since <= run.sent_at <= until for run in (*earliest, *latest) if run.sent_at):
        return 0
    queued = Run.objects.filter(state=RunState.QUEUED, process_class_id=class_id)
    with transaction.atomic():
        lost = queued.filter(Q(sent_at__lt=since) | Q(sent_at__gt=until)).order_by("pk").select_related("job")
        runs = list(lost.select_for_update(no_key=True, skip_locked=True, of=["self"])[:BATCH])
        Run.objects.filter(pk__in=[run.pk for run in runs]).update(sent_at=now)
    dispatch.publish([Delivery.of(run, run.job, now) for run in Revision.preloading(runs)])
    return len(runs)


def _oldest_message(queue: str, now: datetime) -> datetime | None:
    """When our oldest message was sent; `now` if there is none; `None` if others' messages hide it."""
    oldest = now
    for key in broker.queue_keys(queue):
        messages = broker.queues().lrange(key, -INSPECTED, -1)
        ours = [json.loads(text) for text in messages if dispatch.SENT_HEADER in text]
        if not ours and len(messages) == INSPECTED:
            return None
        stamps = [datetime.fromtimestamp(message["headers"][dispatch.SENT_HEADER], UTC) for message in ours]
        oldest = min([oldest, *stamps])
    return oldest
