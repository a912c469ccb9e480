"""Sends stored alerts through Django's mail and Apprise."""

import logging
from contextvars import ContextVar
from datetime import datetime

from django.core.mail import send_mail
from django.db.models import Exists, OuterRef

from scheduling import outbox
from scheduling.alerts.recipients import Directory, addresses, is_mail
from scheduling.models import Alert
from scheduling.models.outbox import OutboxState
from scheduling.outbox import DeliveryError

CHANNEL_SECONDS = 30

_notifying = ContextVar("notifying", default=False)

# Both libraries log the URLs that they use, or parts of them.
for _name in ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager"):
    logging.getLogger(_name).addFilter(lambda record: not _notifying.get())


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
        _notify(destination, alert)


def _notify(url: str, alert: Alert) -> None:
    import apprise  # slow to import, and most processes never need it

    mark = _notifying.set(True)
    try:
        channel = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        if not channel.add(url):
            raise DeliveryError(f"{alert.recipient} is not a mail address, a channel or an Apprise URL.")
        tone = apprise.NotifyType.SUCCESS if alert.recovery else apprise.NotifyType.FAILURE
        # Naming the format makes Apprise escape the text for services that read HTML or Markdown.
        if not channel.notify(alert.body, alert.subject, tone, body_format="text", timeout=CHANNEL_SECONDS):
            raise DeliveryError(f"{alert.recipient} could not be reached, or refused the message.")
    finally:
        _notifying.reset(mark)
