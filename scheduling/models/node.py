"""The processes that make up an installation, as they report themselves."""

from django.db import models


class Node(models.Model):
    """A Beat or a worker. Its times are on the database's clock."""

    class Role(models.TextChoices):
        BEAT = "beat"
        WORKER = "worker"

    role = models.CharField(max_length=10, choices=Role)
    name = models.CharField(max_length=255)
    host = models.CharField(max_length=255)
    pid = models.IntegerField()
    queues = models.JSONField(default=list)
    concurrency = models.PositiveIntegerField(default=0)
    started_at = models.DateTimeField()
    seen_at = models.DateTimeField()
    working_at = models.DateTimeField(null=True, help_text="When it last reported no problem.")
    problem = models.TextField(default="", help_text="Why it cannot do its work now.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["role", "host", "pid"], name="node_unique")]

    def __str__(self) -> str:
        return self.name


class Duty(models.Model):
    """Work that one process at a time does. `expires_at` is on the database's clock."""

    name = models.CharField(primary_key=True, max_length=50)
    holder = models.CharField(max_length=32)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name
