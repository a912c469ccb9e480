"""Sends stored alerts through Django's mail and Apprise."""

from datetime import datetime

from django.core.mail import send_mail
from django.db.models import Exists, OuterRef

from scheduling.alerts.recipients import Directory, addresses, is_mail
from scheduling.models import Alert
from scheduling.models.outbox import OutboxState
from scheduling.outbound import notify, outbox
from scheduling.outbound.outbox import DeliveryError


def deliver(now: datetime) -> int:
    """A recovery waits for its incident's alert, so that the last word is the true one."""
    pending = Alert.objects.filter(state=OutboxState.PENDING)
    if not pending.filter(next_attempt_at__lte=now).exists():
        return 0
    ahead = pending.filter(incident=OuterRef("incident"), recipient=OuterRef("recipient"), recovery=False)
    return outbox.deliver(Alert.objects.exclude(Exists(ahead), recovery=True), _send, now)


def _send(alert: Alert) -> None:
    destination = Directory().destination(alert.recipient)
    if not destination:
        raise DeliveryError(f"The channel {alert.recipient} is not set on the host that tried.")
    if is_mail(destination):
        send_mail(alert.subject, alert.body, None, addresses(destination))
    else:
        tone = "success" if alert.recovery else "failure"
        notify.send(destination, alert.recipient, alert.body, alert.subject, tone)
