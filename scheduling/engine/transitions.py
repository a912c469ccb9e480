"""The only place where the state of a run or a job changes.

    pending <-> queued -> running -> succeeded, failed, timed_out, killed, cancelled, interrupted, lost
    pending or queued -> skipped, missed, cancelled

Whoever changes a job or one of its runs holds the job's row lock. Locks are taken in the order jobs (by id),
orders, classes, named locks.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from scheduling.access import audit
from scheduling.access.audit import Actor
from scheduling.db import sql
from scheduling.db.batch import Writes
from scheduling.engine import signals
from scheduling.models import Job, JobState, ProcessClass, Reason, Run, RunState
from scheduling.models.outcomes import LONGEST_MESSAGE, Outcome, storable
from scheduling.models.run import WAITING

FORCED_PRIORITY = 2**30

_BLANK_RUN = [field.get_default() for field in Run._meta.concrete_fields]  # keywords take twice as long
_NOT_WAITING: dict[str, Any] = {"line": "", "check_at": None, "reason": "", "message": ""}
_NO_PLACE: dict[str, Any] = {"placed_at": None, "locks": None}


class Delivery(NamedTuple):
    run_id: int
    queue: str
    name: str
    sent_at: datetime


@dataclass(frozen=True)
class Hold:
    """Why a run cannot start yet: it waits in a `line`, `until` a time, or for a person."""

    reason: str
    message: str
    line: str = ""
    until: datetime | None = None
    keeps_place: bool = False
    awaits_locks: bool = False


@dataclass(frozen=True)
class Holder:
    """One delivery of a run's message, on one worker."""

    token: str
    host: str
    pid: int | None = None
    celery_id: str = ""


def job_line(job_id: int) -> str:
    return f"job:{job_id}"


def task_line(job_id: int) -> str:
    return f"task:{job_id}"


def class_line(class_id: int) -> str:
    return f"class:{class_id}"


def lock_line(name: str) -> str:
    return f"lock:{name}"


def lock_jobs(jobs: QuerySet[Job], skip_locked: bool = False) -> list[Job]:
    """Lock jobs and attach their classes. A join would drop a job whose class changed during the wait."""
    locked = list(jobs.select_for_update(no_key=True, skip_locked=skip_locked, of=["self"]))
    classes = ProcessClass.objects.in_bulk({job.process_class_id for job in locked})
    for job in locked:
        job.process_class = classes[job.process_class_id]
    return locked


def lock_jobs_by_id(ids: Iterable[int]) -> dict[int, Job]:
    return {job.pk: job for job in lock_jobs(Job.objects.filter(pk__in=sql.among(set(ids))).order_by("pk"))}


def lock_job(job_id: int) -> Job:
    [job] = sql.select(Job, f"WHERE id = %s{sql.FOR_UPDATE}", job_id)
    [job.process_class] = sql.select(ProcessClass, "WHERE id = %s", job.process_class_id)
    return job


class Transitions(Writes):
    """The changes of one transaction, decided at one instant."""

    def __init__(self, now: datetime) -> None:
        super().__init__()
        self.now = now
        self._sent_at = timezone.now()  # in a long burst, `now` stands still
        self.freed_lines: set[str] = set()
        self.woken_jobs: set[int] = set()
        self.jobs_with_steps: set[int] = set()
        self._queued: list[tuple[Run, Job]] = []

    def create(self, job: Job, trigger: str, due_at: datetime, **values: Any) -> Run:
        """A pending run, which `releasing` considers once it is committed."""
        self.woken_jobs.add(job.pk)
        if values.get("forced"):
            values["priority"] = FORCED_PRIORITY
        run = self.add(Run(*_BLANK_RUN))  # type: ignore[misc]
        self.set(run, job_id=job.pk, revision_id=job.revision_id, trigger=trigger, due_at=due_at)
        self.set(run, state=RunState.PENDING, reason=Reason.NEW, check_at=self.now, **values)
        return run

    def hold(self, run: Run, job: Job, hold: Hold) -> None:
        self.set(
            run,
            state=RunState.PENDING,
            reason=hold.reason,
            message=hold.message,
            line=hold.line,
            check_at=hold.until,
            placed_at=(run.placed_at or self.now) if hold.keeps_place else None,
            locks=_locks(job) if hold.awaits_locks else None,
        )

    def queue(self, run: Run, job: Job) -> None:
        if (run.state, run.queue) != (RunState.QUEUED, job.process_class.queue):
            self.set(run, state=RunState.QUEUED, queue=job.process_class.queue, sent_at=self._sent_at)
            self._queued.append((run, job))
        self._take_place(run, job)
        self.set(run, **_NOT_WAITING)

    def start(self, run: Run, job: Job, holder: Holder, task: Run | None = None) -> None:
        """A step within a resident `task` lives on that task's slots."""
        if task:
            self.set(run, task_id=task.pk, revision_id=task.revision_id)
        else:
            self._take_place(run, job)
        self.set(run, state=RunState.RUNNING, started_at=self.now, expires_at=None, **_NOT_WAITING)
        self.set(run, holder=holder.token, host=holder.host, pid=holder.pid, celery_id=holder.celery_id)

    def end(self, run: Run, job: Job, outcome: Outcome, finished_at: datetime | None = None) -> None:
        if run.placed_at:
            self.freed_lines |= {job_line(job.pk), *map(lock_line, run.locks or ())}
            if job.process_class.max_processes:
                self.freed_lines.add(class_line(job.process_class_id))
        self.set(run, state=outcome.state, finished_at=finished_at or self.now, expires_at=None, **_NO_PLACE)
        self.set(run, line="", check_at=None, exit_code=outcome.exit_code, signal=outcome.signal)
        self.set(run, reason=outcome.reason, message=storable(outcome.message[:LONGEST_MESSAGE]))

    def change_job(self, job: Job, state: str, reason: str, actor: Actor, run: Run | None = None) -> None:
        old = {"state": job.state, "reason": job.reason}
        self.set(job, state=state, reason=storable(reason), paused_until=None)
        action = "resumed" if state == JobState.ACTIVE else str(state)
        self.add(audit.change(actor, action, job, self.now, old, {"state": job.state, "reason": job.reason}))
        if state != JobState.FINISHED:
            self.wake([job.pk])
        signals.job_state_changed.send(Job, job=job, old_state=old["state"], run=run)

    def wake(self, job_ids: Iterable[int]) -> None:
        """Have the waiting runs of these locked jobs considered again."""
        self.flush()
        self.woken_jobs |= (ids := set(job_ids))
        Run.objects.filter(job__in=sql.among(ids), finished_at=None, state__in=WAITING).update(
            check_at=self.now
        )

    def _take_place(self, run: Run, job: Job) -> None:
        self.set(run, revision_id=job.revision_id, process_class_id=job.process_class_id, locks=_locks(job))
        self.set(run, placed_at=run.placed_at or self.now)

    def _announce(self) -> None:
        if self._queued:
            deliveries = [
                Delivery(run.pk, run.queue, job.full_name, self._sent_at) for run, job in self._queued
            ]
            signals.runs_queued.send(Run, deliveries=deliveries)
        if self.jobs_with_steps:
            signals.steps_waiting.send(Run, job_ids=self.jobs_with_steps)


@contextmanager
def begin(now: datetime) -> Iterator[Transitions]:
    """A transaction. Messages go out after its commit; if that fails, Beat sends them again."""
    with transaction.atomic():
        yield (changes := Transitions(now))
        changes.flush()
        transaction.on_commit(changes._announce, robust=True)


def _locks(job: Job) -> dict[str, bool] | None:
    return {lock.name: lock.exclusive for lock in job.definition.locks} or None
