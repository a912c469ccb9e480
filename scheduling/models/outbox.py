"""What is stored with a decision and delivered after its commit. Only `scheduling.outbound` sends it."""

from django.db import models
from django.db.models import Q
from django.utils import timezone


class OutboxState(models.TextChoices):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"
    UNDECIDED = "undecided"
    DISCARDED = "discarded"


class Outgoing(models.Model):
    """A subclass's `Meta` must inherit this one's, which has the index that keeps an idle pass cheap."""

    state = models.CharField(max_length=20, choices=OutboxState, default=OutboxState.PENDING)
    attempts = models.PositiveIntegerField(default=0)
    next_attempt_at = models.DateTimeField(null=True, default=timezone.now)
    last_error = models.TextField(default="")
    delivered_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True
        indexes = [
            models.Index(fields=["next_attempt_at"], condition=Q(state="pending"), name="%(class)s_pending")
        ]
