"""Sends a message through an Apprise URL, which holds a password and so must reach no log."""

import logging
from contextvars import ContextVar

from scheduling.outbound.outbox import DeliveryError

SECONDS = 30

_sending = ContextVar("sending", default=False)

# Both libraries log the URLs that they use, or parts of them.
for _name in ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager"):
    logging.getLogger(_name).addFilter(lambda record: not _sending.get())


def send(url: str, name: str, body: str, subject: str = "", tone: str = "info") -> None:
    """`name` stands for the URL in errors. `tone` is one of Apprise's types, such as success or failure."""
    import apprise  # slow to import, and most processes never need it

    mark = _sending.set(True)
    try:
        gateway = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        if not gateway.add(url):
            raise DeliveryError(f"{name} is not a URL that Apprise accepts.")
        # Naming the format makes Apprise escape the text for services that read HTML or Markdown.
        if not gateway.notify(body, subject, apprise.NotifyType(tone), body_format="text", timeout=SECONDS):
            raise DeliveryError(f"{name} could not be reached, or refused the message.")
    finally:
        _sending.reset(mark)
