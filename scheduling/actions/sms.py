"""The `sms` action, through the Apprise URL in HOROLOG_SMS_URL."""

import re
from urllib.parse import quote

from scheduling import conf
from scheduling.actions.registry import register
from scheduling.actions.rows import text
from scheduling.models import Action
from scheduling.outbox import DeliveryError, UndeliverableError

PLACEHOLDER = "{number}"


@register("sms", recipients="number")
def send(action: Action) -> None:
    import apprise  # slow to load, and most processes never need it

    written, message = text(action, "number", required=True), text(action, "msg", required=True)
    number = re.sub(r"[\s().-]", "", written)
    if not re.fullmatch(r"\+?[0-9]{3,15}", number):
        raise UndeliverableError(f"{written!r} is not a phone number.")
    url, gateway = conf.text("HOROLOG_SMS_URL").strip(), apprise.Apprise()
    if PLACEHOLDER not in url:
        raise DeliveryError(f"Set HOROLOG_SMS_URL to an Apprise URL with {PLACEHOLDER} for the recipient.")
    if not gateway.add(url.replace(PLACEHOLDER, quote(number))):
        raise DeliveryError(f"Apprise does not accept HOROLOG_SMS_URL with the number {number}.")
    if not gateway.notify(body=message, body_format=apprise.NotifyFormat.TEXT):
        raise DeliveryError("The SMS gateway did not take it; Beat's log has the cause.")
