"""The types of outer action, Horolog's and a project's."""

from collections.abc import Callable
from typing import NamedTuple

from scheduling.models import Action

Sender = Callable[[Action], object]


class ActionType(NamedTuple):
    send: Sender
    recipients: str


types: dict[str, ActionType] = {}


def register(name: str, *, recipients: str = "") -> Callable[[Sender], Sender]:
    """Register the function that carries out one action of this type, and fails by raising.

    `recipients` names a column that may list several. Each then gets an action of their own, so that one
    who cannot be reached neither holds up the others nor has them served twice.
    """

    def add(send: Sender) -> Sender:
        types[name.lower()] = ActionType(send, recipients.lower())
        return send

    return add
