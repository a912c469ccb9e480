"""Sends again the runs whose message was lost, without adding to a queue that is merely long.

A queue is first in, first out. So a run that is still queued, and was sent well before the oldest message
in its queue, has no message there.
"""

import json
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.db.models import Q

from scheduling.models import Run, RunState
from scheduling.transitions import Delivery
from workers import broker, dispatch

IN_FLIGHT = timedelta(seconds=1)
CLOCK_ERROR = timedelta(minutes=1)
INSPECTED = 50
BATCH = 1000


def resend_lost(now: datetime) -> int:
    queued = Run.objects.filter(state=RunState.QUEUED)
    resent = 0
    for queue in list(queued.values_list("queue", flat=True).distinct()):
        if not (oldest := _oldest_message(queue, now)):
            continue
        lost = queued.filter(
            Q(sent_at__lt=oldest - IN_FLIGHT) | Q(sent_at__gt=now + CLOCK_ERROR), queue=queue
        )
        if not lost.exists():
            continue
        with transaction.atomic():
            locked = lost.select_for_update(no_key=True, skip_locked=True, of=["self"]).order_by("pk")
            runs = list(locked.select_related("job")[:BATCH])
            Run.objects.filter(pk__in=[run.pk for run in runs]).update(sent_at=now)
        dispatch.publish([Delivery(run.pk, queue, run.job.full_name, now) for run in runs])
        resent += len(runs)
    return resent


def _oldest_message(queue: str, now: datetime) -> datetime | None:
    """When our oldest message was sent; `now` if there is none; `None` if others' messages hide it."""
    messages = broker.queues().lrange(broker.queue_key(queue), -INSPECTED, -1)
    stamps = [
        json.loads(text)["headers"][dispatch.SENT_HEADER] for text in messages if dispatch.SENT_HEADER in text
    ]
    if stamps:
        return min(now, datetime.fromtimestamp(min(stamps), UTC))
    return now if len(messages) < INSPECTED else None
