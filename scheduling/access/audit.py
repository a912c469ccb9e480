"""Who asks for a change, the audit row that it leaves, and what those rows tell of the past."""

import os
import pwd
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from django.db.models import QuerySet

from scheduling.access.users import User, Viewer
from scheduling.models import Chain, Change, Job, Order


@dataclass(frozen=True)
class Actor:
    """With a `user`, the owner rules apply. Without one, the actor already has the database's keys."""

    name: str
    via: str
    user: Viewer = None
    #: The version of the row that they were looking at. If it has another by now, they are refused.
    seen: str = ""

    @classmethod
    def of(cls, user: User, via: str, seen: str = "") -> Self:
        return cls(user.get_username(), via, user, seen)

    @classmethod
    def local(cls, via: str) -> Self:
        try:
            return cls(pwd.getpwuid(os.getuid()).pw_name, via)
        except KeyError:  # a container's user often has no name
            return cls(f"uid {os.getuid()}", via)


SCHEDULER = Actor("Horolog", "scheduler")


def record(
    actor: Actor,
    action: str,
    subject: Job | Chain | Order | tuple[str, str],
    now: datetime,
    old: dict[str, Any] | None = None,
    new: dict[str, Any] | None = None,
) -> Change:
    """An unsaved audit row. What has no owner is given as its section and name."""
    change = Change(at=now, who=actor.name, via=actor.via, action=action, old=old or {}, new=new or {})
    if isinstance(subject, Job):
        change.section, change.name, change.job_id = "job", subject.name, subject.pk
    elif isinstance(subject, Chain):
        change.section, change.name, change.chain_id = "chain", subject.name, subject.pk
    elif isinstance(subject, Order):  # those see it who see the order's chain
        change.section, change.name = "order", f"{subject.chain.name}/{subject.name}"
        change.chain_id = subject.chain_id
    else:
        change.section, change.name = subject
    return change


def edits(changes: QuerySet[Change]) -> list[Change]:
    """Those that made or changed a definition, oldest first. Each has the keys that it changed."""
    return list(changes.filter(action__in=("created", "changed")).order_by("pk"))


def replayed(edits: list[Change], until: datetime | None = None) -> dict[str, Any] | None:
    """The keys after the edits up to `until`, or as they first were. None if the first edits were pruned."""
    if not edits or edits[0].action != "created":
        return None
    keys: dict[str, Any] = {}
    for edit in edits:
        if keys and until and edit.at > until:
            break
        kept = {} if edit.action == "created" else keys
        keys = {key: value for key, value in kept.items() if key not in edit.old} | edit.new
    keys.pop("name", None)
    return keys


def keys_at(moment: datetime, edits: list[Change], present: dict[str, Any]) -> dict[str, Any]:
    """A definition's keys at that moment. If its first edits were pruned, the later ones are undone."""
    if keys := replayed(edits, moment):
        return keys
    keys = present
    for edit in reversed(edits):
        if edit.at <= moment or edit.action == "created":
            break
        keys = {key: value for key, value in keys.items() if key not in edit.new} | edit.old
    return keys
