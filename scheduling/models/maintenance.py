"""Times in which no run starts."""

from datetime import datetime
from typing import Self

from django.db import connection, models
from django.db.models import Q

from scheduling.db import sql
from scheduling.models.run import Run
from scheduling.models.states import Trigger

_IN_FORCE = """WHERE begins_at <= %s AND (ends_at IS NULL OR ends_at > %s OR skips_up_to IS NOT NULL)
    ORDER BY id DESC LIMIT 5"""


class Maintenance(models.Model):
    """At most one is on or planned. It begins and ends by its times alone, with no process's help."""

    begins_at = models.DateTimeField()
    ends_at = models.DateTimeField(null=True)
    reason = models.TextField(default="")
    by = models.CharField(max_length=255)
    restored_at = models.DateTimeField(null=True, help_text="When the database was found to have gone back.")
    restored_up_to = models.BigIntegerField(default=0, help_text="The last run then.")
    skips_up_to = models.BigIntegerField(null=True, help_text="If it was ended with skip: the last run then.")

    class Meta:
        verbose_name_plural = "maintenance"
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return "maintenance"

    @classmethod
    def in_force(cls, now: datetime) -> list[Self]:
        """The one that is on, and the last that were ended with skip, newest first. Every claim asks."""
        moment = connection.ops.adapt_datetimefield_value(now)
        return sql.select(cls, _IN_FORCE, moment, moment)

    @classmethod
    def current(cls, now: datetime) -> Self | None:
        """The one that is on or planned."""
        return cls.objects.filter(Q(ends_at=None) | Q(ends_at__gt=now)).order_by("pk").last()

    @classmethod
    def is_on_at(cls, now: datetime) -> bool:
        return any(each.covers(now) for each in cls.in_force(now))

    def covers(self, moment: datetime) -> bool:
        return self.begins_at <= moment and not (self.ends_at and self.ends_at <= moment)

    def would_skip(self, run: Run) -> bool:
        """Whether ending it with skip drops this waiting run. After a restore, any may have run already."""
        if run.despite_maintenance or run.is_resident:
            return False
        if run.trigger == Trigger.SCHEDULE:
            return self.covers(run.due_at) or bool(self.restored_at and run.due_at <= self.restored_at)
        if run.trigger == Trigger.REPEAT:
            return bool(self.restored_at)
        was_waiting = run.pk <= self.restored_up_to or run.attempt > 1
        return bool(self.restored_at and run.due_at <= self.restored_at and was_waiting)

    def skips(self, run: Run) -> bool:
        return bool(self.skips_up_to and run.pk and run.pk <= self.skips_up_to and self.would_skip(run))
