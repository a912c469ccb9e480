"""Pause and resume process classes."""

from datetime import datetime

from scheduling import access, engine
from scheduling.access.audit import Actor
from scheduling.db import clock
from scheduling.models import ProcessClass
from scheduling.operations.jobs import Pause, next_pause


def pause_class(
    process_class: ProcessClass,
    actor: Actor,
    reason: str = "",
    until: datetime | None = None,
    shorten: bool = False,
) -> None:
    access.require(actor, "change_processclass")
    with engine.transaction(clock.now()) as tx:
        locked, _ = engine.lock_class(process_class.pk)
        access.require_unchanged(actor, locked)
        former = Pause(locked.reason, locked.paused_until) if locked.paused else None
        pause = next_pause(f"The class {locked.name}", former, Pause(reason, until), shorten, actor, tx.now)
        engine.pause_class(tx, process_class.pk, actor, *pause)


def resume_class(process_class: ProcessClass, actor: Actor) -> None:
    access.require(actor, "change_processclass")
    with engine.transaction(clock.now()) as tx:
        access.require_unchanged(actor, engine.lock_class(process_class.pk)[0])
        engine.resume_class(tx, process_class.pk, actor)
