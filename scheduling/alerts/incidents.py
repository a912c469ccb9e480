"""Opens and closes incidents and stores their alerts. Unique constraints make each step safe to race."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from django.db.models import Q, QuerySet

from scheduling import conf
from scheduling.alerts.messages import Message
from scheduling.models import Alert, Incident, Job

BATCH = 500


def still_open() -> QuerySet[Incident]:
    return Incident.objects.filter(closed_at=None)


def begin(kind: str, key: str, now: datetime, job: Job | None = None) -> tuple[Incident, bool]:
    """The open incident, and whether it is new."""
    return still_open().get_or_create(kind=kind, key=key, defaults={"opened_at": now, "job": job})


def close(incident: Incident, now: datetime) -> bool:
    return bool(still_open().filter(pk=incident.pk).update(closed_at=now))


def tell(incident: Incident, messages: Mapping[str, Message], now: datetime, recovery: bool = False) -> None:
    """Store the message of each recipient who has none yet."""
    shared = {"incident": incident, "recovery": recovery, "next_attempt_at": now, "created_at": now}
    alerts = [Alert(recipient=name, **message._asdict(), **shared) for name, message in messages.items()]
    Alert.objects.bulk_create(alerts, ignore_conflicts=True)


def prune(now: datetime) -> None:
    limit = now - timedelta(days=max(conf.number("HOROLOG_KEEP_DAYS", 30), 2))  # delivery may take a day
    over = Q(closed_at__lt=limit) | Q(closed_at=None, job__retired_at__lt=limit)
    while ids := list(Incident.objects.filter(over).values_list("pk", flat=True)[:BATCH]):
        Incident.objects.filter(pk__in=ids).delete()
