"""Runs and their output. Only `scheduling.transitions` changes a run's state."""

from datetime import timedelta

from django.db import models
from django.db.models import F, Q

from scheduling.definitions import JobDefinition
from scheduling.models.job import Job, Revision


class RunState(models.TextChoices):
    PENDING = "pending"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out", "Timed out"
    KILLED = "killed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    LOST = "lost"
    SKIPPED = "skipped"
    MISSED = "missed"


WAITING = (RunState.PENDING, RunState.QUEUED)
LIVE = (*WAITING, RunState.RUNNING)
FAILURES = (RunState.FAILED, RunState.TIMED_OUT, RunState.KILLED)
CUT_SHORT = (RunState.INTERRUPTED, RunState.LOST)
PASSED_OVER = (RunState.SKIPPED, RunState.MISSED)
TROUBLE = (*FAILURES, *CUT_SHORT, RunState.MISSED)


class Trigger(models.TextChoices):
    SCHEDULE = "schedule"
    PERSON = "person"
    BACKFILL = "backfill"
    RETRY = "retry"
    ORDER = "order"
    REPEAT = "repeat"
    TASK = "task"


class Reason(models.TextChoices):
    """Why a run waits, or ended as it did. The run's message has the particulars."""

    NEW = "new", "Not yet considered"
    DELAY = "delay", "Its time has not come"
    RETRY = "retry", "Waiting to try again"
    MAX_INSTANCES = "max_instances", "The job is at max_instances"
    MAX_PROCESSES = "max_processes", "The class is at max_processes"
    MAX_BACKLOG = "max_backlog", "The backlog is full"
    LOCK = "lock", "A lock is taken"
    SLOT = "slot", "Redis gave no slot"
    TASK = "task", "Waiting for a resident task"
    OLD_DEFINITION = "old_definition", "An earlier definition still runs"
    WINDOW = "window", "Outside the job's windows"
    REQUIRES = "requires", "A required job has not succeeded"
    PAUSED = "paused", "The job is paused"
    STOPPED = "stopped", "The job is stopped"
    CLASS_PAUSED = "class_paused", "The class is paused"
    RETIRED = "retired", "The job was retired"
    REDEFINED = "redefined", "The job's new definition has no use for it"
    REPLACED = "replaced", "A newer due time took its place"
    OUTAGE = "outage", "No scheduler was running"
    START_DEADLINE = "start_deadline", "It could not start in time"
    GRANT = "grant", "The owner lacks a grant"
    EXIT_CODE = "exit_code", "Exit status other than 0"
    EXCEPTION = "exception", "An exception"
    ERROR_LOG = "error_log", "An error was logged"
    RESULT = "result", "It reported failure"
    DECLINED = "declined", "The step declined the order"
    SIGNAL = "signal", "A signal"
    TIMEOUT = "timeout", "The timeout"
    PERSON = "person", "A person"
    SHUTDOWN = "shutdown", "The worker shut down"
    WORKER_DIED = "worker_died", "Its worker process died"
    SILENT = "silent", "No heartbeat"


def _partial(name: str, fields: list[str], **condition: object) -> models.Index:
    return models.Index(fields=fields, condition=Q(**condition), name=f"run_{name}")


class Run(models.Model):
    """One attempt, or `covers` consecutive due times from `due_at` to `last_due_at` that were not run.

    A resident task is a run too, one of an order job that has no `step`. It holds the slots, and each
    order that it takes is a run whose `task_id` names it.
    """

    job = models.ForeignKey(Job, models.PROTECT, related_name="runs", db_index=False)
    revision = models.ForeignKey(
        Revision, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )
    trigger = models.CharField(max_length=20, choices=Trigger)
    forced = models.BooleanField(
        default=False, help_text="A person asked: pauses and windows do not hold it."
    )
    attempt = models.PositiveIntegerField(default=1)
    first_attempt_id = models.BigIntegerField(null=True)
    due_at = models.DateTimeField()
    last_due_at = models.DateTimeField(null=True)
    covers = models.BigIntegerField(default=1)
    params = models.JSONField(null=True, help_text="Values that override the job's.")
    args = models.JSONField(null=True)

    order = models.ForeignKey("Order", models.SET_NULL, null=True, related_name="runs", db_index=False)
    step = models.CharField(max_length=200, default="")
    priority = models.IntegerField(default=0)
    task_id = models.BigIntegerField(null=True)

    state = models.CharField(max_length=20, choices=RunState)
    reason = models.CharField(max_length=20, choices=Reason, default="")
    message = models.TextField(default="")
    blocked_by_id = models.BigIntegerField(null=True)
    not_before = models.DateTimeField(null=True)
    line = models.CharField(max_length=220, default="", help_text="The slot for which it is pending.")
    placed_at = models.DateTimeField(null=True, help_text="Since when it has one of its job's places.")
    process_class_id = models.BigIntegerField(null=True)
    locks = models.JSONField(null=True, help_text="Each lock that it holds or awaits, and whether alone.")
    check_at = models.DateTimeField(null=True, help_text="When to consider a pending run again.")
    expires_at = models.DateTimeField(null=True)
    queue = models.CharField(max_length=200, default="")
    sent_at = models.DateTimeField(null=True)

    holder = models.CharField(max_length=32, default="", help_text="The delivery that claimed it.")
    host = models.CharField(max_length=255, default="")
    pid = models.IntegerField(null=True, help_text="The process that guards it on its host.")
    celery_id = models.CharField(max_length=255, default="")
    heartbeat_at = models.DateTimeField(null=True)
    cancelled_by = models.CharField(max_length=255, default="")

    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    exit_code = models.IntegerField(null=True)
    signal = models.CharField(max_length=20, default="")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["job", "due_at"], condition=Q(trigger="schedule"), name="run_once_per_due_time"
            ),
            models.UniqueConstraint(
                fields=["order"],
                condition=Q(order__isnull=False, finished_at=None),
                name="run_one_step_per_order",
            ),
            models.CheckConstraint(condition=Q(state__in=RunState.values), name="run_state_known"),
            models.CheckConstraint(
                condition=Q(state__in=LIVE, finished_at=None)
                | ~Q(state__in=LIVE) & Q(finished_at__isnull=False),
                name="run_finished_when_final",
            ),
            models.CheckConstraint(
                condition=~Q(state="running") | Q(started_at__isnull=False) & ~Q(holder=""),
                name="run_running_has_holder",
            ),
            models.CheckConstraint(
                condition=Q(covers=1) | Q(covers__gt=1, last_due_at__gt=F("due_at"), state__in=PASSED_OVER),
                name="run_covers_many_when_passed_over",
            ),
        ]
        indexes = [
            models.Index(fields=["job", "-id"], name="run_history"),
            _partial("live", ["job"], finished_at=None),
            _partial("placed", ["job", "state"], placed_at__isnull=False),
            _partial("line", ["line", "placed_at", "-priority", "id"], state="pending"),
            _partial("queued", ["process_class_id", "sent_at"], state="queued"),
            _partial("running", ["process_class_id"], state="running"),
            _partial("lost", ["state", "finished_at"], state="lost"),  # or SQLite prefers the finished_at one
            _partial("trouble", ["id"], state__in=TROUBLE),
            _partial("locking", ["id"], locks__isnull=False),
            _partial("check_at", ["check_at"], check_at__isnull=False),
            _partial("expires_at", ["expires_at"], expires_at__isnull=False),
            _partial("order", ["order"], order__isnull=False),
            _partial("finished_at", ["finished_at"], finished_at__isnull=False),
        ]

    def __str__(self) -> str:
        return f"run {self.pk}"

    @property
    def definition(self) -> JobDefinition:
        return Revision.definition(self.revision_id)

    @property
    def is_resident_task(self) -> bool:
        return self.definition.order and not self.step

    @property
    def lateness(self) -> timedelta | None:
        return self.started_at - self.due_at if self.started_at else None

    @property
    def duration(self) -> timedelta | None:
        return self.finished_at - self.started_at if self.started_at and self.finished_at else None


class Output(models.Model):
    """The beginning and the end of what a run printed; `cut` characters between them are gone."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="output")
    head = models.TextField(default="")
    cut = models.BigIntegerField(default=0)
    tail = models.TextField(default="")
    end = models.BigIntegerField(
        default=0, help_text="The position from which `since` gives what comes next."
    )

    def __str__(self) -> str:
        return self.since(0)

    def since(self, position: int) -> str:
        tail_begins = len(self.head) + self.cut
        unseen = tail_begins - max(position, len(self.head))
        mark = f"\n[... {unseen:,} characters cut ...]\n" if unseen > 0 else ""
        return self.head[position:] + mark + self.tail[max(position - tail_begins, 0) :]
