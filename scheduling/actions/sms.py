"""The `sms` action, through the Apprise URL in HOROLOG_SMS_URL."""

import re
from urllib.parse import quote

from scheduling import conf
from scheduling.actions.registry import register
from scheduling.actions.rows import text
from scheduling.models import Action
from scheduling.outbound import notify
from scheduling.outbound.outbox import DeliveryError, UndeliverableError

PLACEHOLDER = "{number}"


@register("sms", recipients="number")
def send(action: Action) -> None:
    written, message = text(action, "number", required=True), text(action, "msg", required=True)
    number = re.sub(r"[\s().-]", "", written)
    if not re.fullmatch(r"\+?[0-9]{3,15}", number):
        raise UndeliverableError(f"{written!r} is not a phone number.")
    url = conf.text("HOROLOG_SMS_URL").strip()
    if PLACEHOLDER not in url:
        raise DeliveryError(f"Set HOROLOG_SMS_URL to an Apprise URL with {PLACEHOLDER} for the recipient.")
    notify.send_sms(url.replace(PLACEHOLDER, quote(number)), "HOROLOG_SMS_URL", number, message)
