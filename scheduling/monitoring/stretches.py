"""Keeps the times during which Beats were at work, which tell a clock that has jumped from a right one."""

from datetime import datetime, timedelta

from django.db.models import Min

from scheduling.models import Stretch

#: Times that are no further apart than this are not taken for a jump.
SLACK = timedelta(minutes=1)
#: A clock this far before the first Beat has been reset, as by a dead battery.
RESET = timedelta(days=366)
#: A clock that has gone on this long without a jump is believed.
SETTLED = timedelta(hours=1)


def extend(now: datetime) -> None:
    """Note that a Beat is at work now."""
    current = Stretch.objects.filter(ended_at__range=(now - SLACK, now + SLACK))
    if not (current.filter(ended_at__lt=now).update(ended_at=now) or current.exists()):
        Stretch.objects.create(began_at=now, ended_at=now)


def is_clock_behind(now: datetime) -> bool:
    """Whether Beats have been at work at this time before, or the time is long before the first."""
    earliest = Stretch.objects.filter(ended_at__gt=now + SLACK).aggregate(at=Min("began_at"))["at"]
    if not earliest:
        return False
    is_reset = earliest - now > RESET and not Stretch.objects.filter(began_at__lte=now).exists()
    return bool(earliest <= now or is_reset)


def believed(now: datetime) -> datetime:
    """The latest time that is beyond doubt. Pruning goes by it, so that no jump ahead deletes history."""
    latest = Stretch.objects.filter(began_at__lte=now).order_by("-ended_at")[:100]
    settled = [each.ended_at for each in latest if each.ended_at - each.began_at >= SETTLED]
    return min([now, *(settled[:1] or [each.ended_at for each in latest])])
