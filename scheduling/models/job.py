"""Jobs, and the immutable revisions that hold their definitions."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeVar

from django.conf import settings
from django.db import models
from django.db.models import Q

from scheduling.db import sql
from scheduling.definitions import KINDS, JobDefinition
from scheduling.models.resources import Calendar, Defined, Lock, ProcessClass

if TYPE_CHECKING:
    from scheduling.models.run import Run

R = TypeVar("R", "Job", "Run")

CACHED_DEFINITIONS = 5_000

_definitions: dict[str, JobDefinition] = {}


class Revision(models.Model):
    """A definition under its own digest: it never changes, so any process may cache it."""

    digest = models.CharField(primary_key=True, max_length=32)
    text = models.TextField()

    def __str__(self) -> str:
        return self.digest

    @classmethod
    def of(cls, definition: JobDefinition) -> Self:
        text = json.dumps(definition.stored())
        return cls(hashlib.blake2b(text.encode(), digest_size=16).hexdigest(), text)

    @classmethod
    def definitions(cls, digests: Iterable[str]) -> dict[str, JobDefinition]:
        wanted = set(digests)
        found = {digest: cached for digest in wanted if (cached := _definitions.get(digest))}
        if missing := wanted - found.keys():
            texts = cls.objects.filter(pk__in=sql.among(missing)).values_list("digest", "text")
            found |= {digest: JobDefinition.model_validate_json(text) for digest, text in texts}
            cls.remember(found)
        return found

    @classmethod
    def preloading(cls, found: Iterable[R]) -> Iterator[R]:
        """Yield jobs or runs whose definitions are at hand, at one query for many."""
        remaining = iter(found)
        batch: list[Any]
        while batch := list(islice(remaining, 1000)):
            jobs: list[Any] = [job for row in batch if (job := row._state.fields_cache.get("job"))]
            cls.definitions(row.revision_id for row in (*batch, *jobs))
            yield from batch

    @staticmethod
    def remember(definitions: dict[str, JobDefinition]) -> None:
        if len(_definitions) > CACHED_DEFINITIONS:
            _definitions.clear()
        _definitions.update(definitions)

    @classmethod
    def definition(cls, digest: str, text: str = "") -> JobDefinition:
        """Pass its `text` if that is at hand."""
        if not (definition := _definitions.get(digest)):
            text = text or sql.select(cls, "WHERE digest = %s", digest)[0].text
            cls.remember({digest: (definition := JobDefinition.model_validate_json(text))})
        return definition


class Owned(Defined):
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.PROTECT, null=True, blank=True, related_name="+"
    )
    groups = models.ManyToManyField("auth.Group", blank=True, related_name="+")
    title = models.CharField(max_length=500, default="", blank=True)

    class Meta:
        abstract = True
        constraints = [
            models.UniqueConstraint(fields=["name", "owner"], name="%(class)s_name_unique_per_owner"),
            models.UniqueConstraint(
                fields=["name"], condition=Q(owner=None), name="%(class)s_name_unique_without_owner"
            ),
        ]


class JobState(models.TextChoices):
    ACTIVE = "active"
    PAUSED = "paused"
    STOPPED = "stopped"
    FINISHED = "finished"


class Job(Owned):
    """The definition is in the revision; columns that repeat a part of it are there for queries.

    The row is also the lock for the job's runs: whoever changes one of them holds it.
    """

    revision = models.ForeignKey(Revision, models.PROTECT, related_name="+")
    applied_revision = models.ForeignKey(
        Revision, models.PROTECT, null=True, related_name="+", help_text="What its file last said."
    )
    kind = models.CharField(max_length=20, choices=[(kind, kind) for kind in KINDS])
    process_class = models.ForeignKey(ProcessClass, models.PROTECT, related_name="jobs")
    calendars = models.ManyToManyField(Calendar, related_name="jobs")
    locks = models.ManyToManyField(Lock, related_name="jobs")
    resident = models.BooleanField(default=False, help_text="Its tasks outlive an order.")
    min_tasks = models.PositiveIntegerField(default=0)
    listed = models.BooleanField(default=True)
    created_at = models.DateTimeField()
    retired_at = models.DateTimeField(null=True)

    state = models.CharField(max_length=20, choices=JobState, default=JobState.ACTIVE)
    reason = models.TextField(default="")
    paused_until = models.DateTimeField(null=True)

    next_due_at = models.DateTimeField(null=True)
    accounted_until = models.DateTimeField(help_text="No due time up to this one is planned again.")
    passed_over_id = models.BigIntegerField(null=True, help_text="The run that a further skip may join.")
    wake_at = models.DateTimeField(null=True, help_text="When to see to repeat and min_tasks.")
    pruned_until = models.DateTimeField(null=True, help_text="The latest due time whose run was pruned.")

    last_outcome = models.CharField(max_length=20, default="")
    last_success_at = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0, help_text="Failures in a row.")
    alerted = models.BooleanField(default=False, help_text="It has an open incident.")

    class Meta(Owned.Meta):
        permissions = [
            *((f"define_{kind}_job", f"Can define {kind} jobs") for kind in KINDS),
            ("set_job_env", "Can set a job's environment"),
        ]
        constraints = [
            *Owned.Meta.constraints,
            models.CheckConstraint(condition=Q(state__in=JobState.values), name="job_state_known"),
        ]
        indexes = [
            models.Index(fields=[column], condition=Q(**{f"{column}__isnull": False}), name=f"job_{column}")
            for column in ("next_due_at", "wake_at", "paused_until")
        ] + [
            models.Index(fields=["state"], condition=~Q(state="active"), name="job_not_active"),
            models.Index(fields=["min_tasks"], condition=Q(min_tasks__gt=0), name="job_min_tasks"),
        ]

    @property
    def definition(self) -> JobDefinition:
        return Revision.definition(self.revision_id)

    @property
    def full_name(self) -> str:
        return f"{owner}/{self.name}" if (owner := self.definition.owner) else self.name

    @property
    def is_held(self) -> bool:
        return self.state in (JobState.PAUSED, JobState.STOPPED) or self.process_class.paused

    @property
    def has_drifted(self) -> bool:
        return self.applied_revision_id not in (None, self.revision_id)
