"""Pause and resume process classes."""

from datetime import datetime

from scheduling import access, engine
from scheduling.access.audit import Actor
from scheduling.db import clock
from scheduling.engine import pauses
from scheduling.models import ProcessClass
from scheduling.operations.jobs import pause_note


def pause_class(
    process_class: ProcessClass, actor: Actor, reason: str = "", until: datetime | None = None
) -> None:
    access.require(actor, "change_processclass")
    with engine.transaction(clock.now()) as tx:
        pauses.pause_class(tx, process_class.pk, actor, pause_note(actor, reason, until, tx.now), until)


def resume_class(process_class: ProcessClass, actor: Actor) -> None:
    access.require(actor, "change_processclass")
    with engine.transaction(clock.now()) as tx:
        pauses.resume_class(tx, process_class.pk, actor)
