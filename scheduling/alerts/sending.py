"""Sends stored alerts through Django's mail and Apprise. Those that come together go as one summary."""

import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.core.mail import EmailMessage
from django.db import transaction
from django.db.models import Exists, Max, Min, OuterRef, QuerySet

from scheduling.alerts import messages
from scheduling.alerts.messages import Message
from scheduling.alerts.recipients import Directory, addresses, is_mail
from scheduling.db import clock, sql
from scheduling.models import Alert
from scheduling.models.outbox import OutboxState
from scheduling.outbound import notify, outbox
from scheduling.outbound.outbox import DeliveryError

#: A recipient's new alerts wait until none has come for this long, or the first has waited its longest.
QUIET = timedelta(seconds=5)
LONGEST_WAIT = timedelta(minutes=1)
MOST_SINGLY = 3


def deliver(now: datetime) -> int:
    """Try every message that is due, one after the other, and say how many there were."""
    return sum(deliver_to(recipient, now) for recipient in recipients_due(now))


def recipients_due(now: datetime) -> list[str]:
    """Gather new alerts into messages, and name those who have a message due. Idle, it is one query."""
    if not _pending().exists():
        return []
    ages = _new().values_list("recipient").annotate(Min("created_at"), Max("created_at"))
    for recipient, first, last in ages:
        if abs(now - last) >= QUIET or now - first >= LONGEST_WAIT:
            _gather(recipient, now)
    return sorted(set(_ready().filter(next_attempt_at__lte=now).values_list("recipient", flat=True)))


def deliver_to(recipient: str, now: datetime) -> int:
    """Try one recipient's due messages. They are tried again for as long as their incident is kept."""
    return outbox.deliver(_ready().filter(recipient=recipient), _send, now, most_attempts=None)


def send_now(recipient: str, destination: str | None, message: Message, thread: notify.Thread) -> None:
    if not destination:
        raise DeliveryError(f"The channel {recipient} is not set on the host that tried.")
    if is_mail(destination):
        headers = {"Auto-Submitted": "auto-generated"}
        EmailMessage(message.subject, message.body, to=addresses(destination), headers=headers).send()
    else:
        notify.send_alert(destination, recipient, message.subject, message.body, thread)


def _pending() -> QuerySet[Alert]:
    return Alert.objects.filter(state=OutboxState.PENDING)


def _new() -> QuerySet[Alert]:
    """The alerts that are in no message yet. Those about one thing go in turn, so the last word is true."""
    earlier = _pending().filter(
        incident__key=OuterRef("incident__key"), recipient=OuterRef("recipient"), pk__lt=OuterRef("pk")
    )
    # One that only some of a channel's targets refuse must not keep later ones from the others.
    partly_sent = _pending().filter(reached__isnull=False).values("thread")
    return _pending().filter(thread="").exclude(Exists(earlier.exclude(thread__in=partly_sent)))


def _ready() -> QuerySet[Alert]:
    return _pending().exclude(thread="")


def _gather(recipient: str, now: datetime) -> None:
    with transaction.atomic():
        new = _new().filter(recipient=recipient).order_by("pk").select_for_update(no_key=True, of=["self"])
        found = list(new.values_list("pk", "recovery"))
        for recovery in (False, True):
            ids = [key for key, is_recovery in found if is_recovery == recovery]
            for members in [ids] if len(ids) > MOST_SINGLY else [[key] for key in ids]:
                together = Alert.objects.filter(pk__in=sql.among(members))
                together.update(thread=uuid.uuid4().hex, next_attempt_at=None)
                Alert.objects.filter(pk=members[0]).update(next_attempt_at=now)


def _send(first: Alert) -> None:
    together = Alert.objects.filter(thread=first.thread).order_by("pk")
    alerts = list(together)
    message = messages.summary(alerts) if alerts[1:] else Message(first.subject, first.body)
    keys = _threads_ended_by(alerts) if first.recovery else [first.thread]
    thread = notify.Thread(keys, first.recovery, set(first.reached or ()))
    try:
        send_now(first.recipient, Directory().destination(first.recipient), message, thread)
    finally:
        if thread.reached:
            Alert.objects.filter(pk=first.pk).update(reached=sorted(thread.reached))
    together.exclude(pk=first.pk).update(state=OutboxState.DELIVERED, delivered_at=clock.now())


def _threads_ended_by(recoveries: Sequence[Alert]) -> list[str]:
    """The messages that told of these incidents, and of no other that is still open."""
    ids = sql.among([alert.incident_id for alert in recoveries])
    told = Alert.objects.filter(incident__in=ids, recipient=recoveries[0].recipient, recovery=False)
    still_open = Alert.objects.filter(thread=OuterRef("thread"), incident__closed_at=None)
    return sorted(set(told.exclude(Exists(still_open)).values_list("thread", flat=True)))
