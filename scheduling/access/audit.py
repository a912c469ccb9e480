"""Who asks for a change, and the record that it leaves."""

import os
import pwd
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from scheduling.models import Chain, Change, Job


@dataclass(frozen=True)
class Actor:
    """With a `user`, the owner rules apply. Without one, the actor already has the database's keys."""

    name: str
    via: str
    user: Any = None

    @classmethod
    def of(cls, user: Any, via: str) -> Self:
        return cls(user.get_username(), via, user)

    @classmethod
    def local(cls, via: str) -> Self:
        try:
            return cls(pwd.getpwuid(os.getuid()).pw_name, via)
        except KeyError:  # a container's user often has no name
            return cls(f"uid {os.getuid()}", via)


SCHEDULER = Actor("Horolog", "scheduler")


def change(
    actor: Actor,
    action: str,
    subject: Job | Chain | tuple[str, str],
    now: datetime,
    old: dict[str, Any] | None = None,
    new: dict[str, Any] | None = None,
) -> Change:
    """An unsaved record. What has no owner is given as its section and name."""
    record = Change(at=now, who=actor.name, via=actor.via, action=action, old=old or {}, new=new or {})
    if isinstance(subject, Job):
        record.section, record.name, record.job_id = "job", subject.name, subject.pk
    elif isinstance(subject, Chain):
        record.section, record.name, record.chain_id = "chain", subject.name, subject.pk
    else:
        record.section, record.name = subject
    return record
