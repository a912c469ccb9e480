"""Beats and workers report themselves here, and a Beat takes a duty here."""

import os
import socket
from collections.abc import Iterable
from datetime import timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now

from scheduling.models import Duty, Node

REPORT_SECONDS = 2
SILENT_AFTER = timedelta(seconds=15)
FORGOTTEN_AFTER = timedelta(days=1)


def report(role: str, name: str, queues: Iterable[str] = (), concurrency: int = 0) -> None:
    facts = {"name": name, "queues": sorted(queues), "concurrency": concurrency, "seen_at": Now()}
    if not _this(role).update(**facts):
        Node.objects.filter(seen_at__lt=Now() - FORGOTTEN_AFTER).delete()
        Node.objects.create(role=role, host=socket.gethostname(), pid=os.getpid(), started_at=Now(), **facts)


def leave(role: str) -> None:
    _this(role).delete()


def alive(role: str) -> QuerySet[Node]:
    return Node.objects.filter(role=role, seen_at__gte=Now() - SILENT_AFTER)


def served_queues() -> set[str]:
    return {queue for queues in alive(Node.Role.WORKER).values_list("queues", flat=True) for queue in queues}


def queues_of_parent() -> list[str]:
    """For a pool process: the queues that its worker serves now."""
    worker = Node.objects.filter(role=Node.Role.WORKER, host=socket.gethostname(), pid=os.getppid())
    return next(iter(worker.values_list("queues", flat=True)), [])


def _this(role: str) -> QuerySet[Node]:
    return Node.objects.filter(role=role, host=socket.gethostname(), pid=os.getpid())


def keep_duty(name: str, holder: str, seconds: float) -> bool:
    """Extend the holder's duty. True only if it has had the duty without a break."""
    return bool(
        Duty.objects.filter(name=name, holder=holder).update(expires_at=Now() + timedelta(seconds=seconds))
    )


def take_duty(name: str, holder: str, seconds: float) -> bool:
    Duty.objects.get_or_create(name=name, defaults={"expires_at": Now()})
    expired = Duty.objects.filter(name=name, expires_at__lte=Now())
    return bool(expired.update(holder=holder, expires_at=Now() + timedelta(seconds=seconds)))


def resign_duty(name: str, holder: str) -> None:
    Duty.objects.filter(name=name, holder=holder).update(holder="", expires_at=Now())
