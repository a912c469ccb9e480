"""Incidents and the messages about them. Only `scheduling.alerts` writes them."""

from django.db import models
from django.db.models import Q

from scheduling.models.job import Job
from scheduling.models.outbox import Outgoing


class Incident(models.Model):
    """One spell of trouble, of which each recipient hears once."""

    class Kind(models.TextChoices):
        STOPPED = "stopped"
        FAILING = "failing"
        LOST = "lost"
        OVERDUE = "overdue"
        NO_BEAT = "no_beat", "No Beat"

    kind = models.CharField(max_length=10, choices=Kind)
    key = models.CharField(max_length=200, help_text="The job's id, or the queue that has overdue jobs.")
    job = models.ForeignKey(Job, models.PROTECT, null=True, related_name="incidents")
    opened_at = models.DateTimeField()
    closed_at = models.DateTimeField(null=True, db_index=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["kind", "key"], condition=Q(closed_at=None), name="incident_open_once"
            )
        ]

    def __str__(self) -> str:
        return f"incident {self.pk}"


class Alert(Outgoing):
    """One message to one recipient. It is complete in itself, so its run may be pruned."""

    incident = models.ForeignKey(Incident, models.CASCADE, related_name="alerts", db_index=False)
    recovery = models.BooleanField(default=False)
    recipient = models.CharField(max_length=500, help_text="A mail address or a channel's name, never a URL.")
    subject = models.TextField()
    body = models.TextField()
    created_at = models.DateTimeField()

    class Meta(Outgoing.Meta):
        constraints = [
            models.UniqueConstraint(fields=["incident", "recipient", "recovery"], name="alert_once")
        ]

    def __str__(self) -> str:
        return self.subject
