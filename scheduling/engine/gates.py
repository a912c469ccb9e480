"""Whether a run may start now, and if not, what it waits for.

A run first gets one of its job's places, and keeps it while it waits for locks and for its class. So a
job's backlog stays in the job's own line, and the shared lines hold at most `max_instances` runs of each job.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime

from django.db.models import Count, QuerySet

from scheduling.db import sql
from scheduling.definitions.windows import earliest_start
from scheduling.engine.transitions import Hold, class_line, job_line, lock_line, task_line
from scheduling.models import Job, JobState, Lock, ProcessClass, Reason, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome

Verdict = Hold | Outcome | None

# SQLite uses a partial index only for an alternative that repeats its condition.
_RUNNING_OR_CLAIMED = """WHERE placed_at IS NOT NULL AND job_id = %s AND state = 'running'
    OR placed_at IS NOT NULL AND id = %s"""


def placed_runs(job_ids: Collection[int]) -> QuerySet[Run]:
    """The ordering makes SQLite prefer the index of places to that of the jobs' whole history."""
    return Run.objects.filter(job__in=sql.among(job_ids), placed_at__isnull=False).order_by("job", "state")


def why_held(job: Job) -> tuple[str, str]:
    if job.state == JobState.STOPPED:
        return Reason.STOPPED, f"The job was stopped: {job.reason}"
    if job.state == JobState.PAUSED:
        return Reason.PAUSED, f"The job was paused {job.reason}"
    return Reason.CLASS_PAUSED, f"The class {job.process_class.name} was paused {job.process_class.reason}"


def own_verdict(run: Run, job: Job, now: datetime) -> Verdict:
    """The gates that do not depend on other runs. An `Outcome` ends the run; `None` lets it pass."""
    definition = job.definition
    held = job.is_held and not run.forced
    if job.retired_at:
        return Outcome(RunState.SKIPPED, Reason.RETIRED, "The job was retired.")
    if _has_lost_its_purpose(run, job):
        return Outcome(RunState.SKIPPED, Reason.REDEFINED, "The job's order or min_tasks changed meanwhile.")
    if run.expires_at and run.expires_at < now:
        waited = f" {run.message}" if run.message else " No worker took it."
        return Outcome(
            RunState.MISSED, Reason.START_DEADLINE, f"It did not start within its deadline.{waited}"
        )
    if held and not run.step and (definition.mode != "asap" or run.trigger == Trigger.TASK):
        return Outcome(RunState.SKIPPED, *why_held(job))
    if run.not_before and run.not_before > now:
        reason = Reason.RETRY if run.attempt > 1 else Reason.DELAY
        message = f"Waiting until {run.not_before.astimezone(definition.zone).isoformat(' ', 'seconds')}."
        return Hold(reason, message, until=run.not_before, keeps_place=bool(run.placed_at))
    if held:
        return Hold(*why_held(job))
    if not run.forced and (opens := earliest_start(definition.windows, definition.zone, now)) > now:
        message = f"The job's next window opens at {opens.astimezone(definition.zone).isoformat(' ')}."
        return Hold(Reason.WINDOW, message, until=opens)
    return None


def _has_lost_its_purpose(run: Run, job: Job) -> bool:
    if run.step:
        return False
    if run.definition.order != job.definition.order:
        return True
    return (run.is_resident_task or run.trigger == Trigger.TASK) and not (job.resident or job.min_tasks)


class Ledger:
    """Who holds the slots that some locked jobs need.

    When runs are sent, it counts those that are queued too and keeps lines in order, as a best effort.
    For `claiming` a run it is exact: it counts running ones, under the row locks of the class and the locks.
    """

    def __init__(self, jobs: Collection[Job], claiming: int | None = None) -> None:
        self._exact = claiming is not None
        self._holding = [RunState.RUNNING] if self._exact else [RunState.QUEUED, RunState.RUNNING]
        self.places: dict[int, list[Run]] = defaultdict(list)
        job_ids = [job.pk for job in jobs]
        if self._exact:
            placed = sql.select(Run, _RUNNING_OR_CLAIMED, *job_ids, claiming)
        else:
            placed = list(placed_runs(job_ids))
        for run in placed:
            self.places[run.job_id].append(run)
        self._load_classes({job.process_class_id for job in jobs if job.process_class.max_processes})
        self._load_locks({lock.name for job in jobs for lock in job.definition.locks})

    def _load_classes(self, ids: set[int]) -> None:
        self._in_class: Counter[int | None] = Counter()
        self._class_has_line: set[int] = set()
        if not ids:
            return
        if self._exact:
            list(ProcessClass.objects.filter(pk__in=ids).select_for_update(no_key=True).values_list("pk"))
        else:
            pending = Run.objects.filter(state=RunState.PENDING)
            self._class_has_line = {key for key in ids if pending.filter(line=class_line(key)).exists()}
        for state in self._holding:
            runs = Run.objects.filter(state=state, process_class_id__in=ids)
            self._in_class.update(dict(runs.values_list("process_class_id").annotate(Count("pk"))))

    def _load_locks(self, names: set[str]) -> None:
        self._max_shared: dict[str, int | None] = {}
        self._locking: list[Run] = []
        if not names:
            return
        locks = Lock.objects.filter(name__in=names)
        locks = locks.select_for_update(no_key=True) if self._exact else locks
        self._max_shared = dict(locks.values_list("name", "max_shared"))
        runs = Run.objects.filter(locks__isnull=False)
        self._locking = list(runs.only("state", "locks", "placed_at", "priority"))

    def verdict(self, run: Run, job: Job, now: datetime, first_in_line: bool = True) -> Verdict:
        if verdict := own_verdict(run, job, now):
            return verdict
        if run.step and job.resident:
            return Hold(Reason.TASK, "Waiting for one of the job's tasks.", task_line(job.pk))
        return (
            self._job_gate(run, job, first_in_line) or self._lock_gate(run, job) or self._class_gate(run, job)
        )

    def forget(self, run: Run) -> None:
        """Call this before a run changes and `note` after, so that later verdicts reckon with the change."""
        self.places[run.job_id] = [other for other in self.places[run.job_id] if not _same(other, run)]
        self._in_class[run.process_class_id] -= run.state in self._holding
        self._locking = [other for other in self._locking if not _same(other, run)]

    def note(self, run: Run) -> None:
        if run.placed_at:
            self.places[run.job_id].append(run)
        self._in_class[run.process_class_id] += run.state in self._holding
        if run.locks:
            self._locking.append(run)

    def _job_gate(self, run: Run, job: Job, first_in_line: bool) -> Hold | None:
        definition = job.definition
        others = [other for other in self.places[job.pk] if not _same(other, run)]
        if run.placed_at:
            others = [other for other in others if other.state in self._holding]
        if len(others) >= definition.cap or not (first_in_line or run.placed_at):
            message = f"Waiting for its turn: the job allows {definition.cap} at once."
            return Hold(Reason.MAX_INSTANCES, message, job_line(job.pk))
        for other in others:
            outdated = other.state == RunState.RUNNING and other.revision_id != job.revision_id
            if outdated and other.definition.work != definition.work:
                message = f"Waiting for run {other.pk}, which runs an earlier definition."
                return Hold(Reason.OLD_DEFINITION, message, job_line(job.pk))
        return None

    def _lock_gate(self, run: Run, job: Job) -> Hold | None:
        for lock in job.definition.locks:
            rivals = [
                other.locks[lock.name]
                for other in self._locking
                if other.locks and lock.name in other.locks and self._goes_before(other, run)
            ]
            most = 1 if lock.exclusive else self._max_shared.get(lock.name)
            if any(rivals) or (most and len(rivals) >= most):
                message = f"Waiting for the lock {lock.name}."
                return Hold(Reason.LOCK, message, lock_line(lock.name), keeps_place=True, awaits_locks=True)
        return None

    def _goes_before(self, other: Run, run: Run) -> bool:
        """Holders do, and so do earlier waiters: a stream of shared users cannot starve an exclusive one."""
        if _same(other, run):
            return False
        if other.state in self._holding:
            return True
        if self._exact or run.state == RunState.QUEUED or not other.placed_at:
            return False
        return not (run.placed_at and run.locks) or _rank(other) < _rank(run)

    def _class_gate(self, run: Run, job: Job) -> Hold | None:
        process_class = job.process_class
        if not (most := process_class.max_processes):
            return None
        counted = run.state in self._holding and run.process_class_id == process_class.pk
        behind = process_class.pk in self._class_has_line and not run.placed_at
        if behind or self._in_class[process_class.pk] - counted >= most:
            message = f"Waiting for the class {process_class.name}, which allows {most} at once."
            # Idle tasks do not give way to another task, so it might keep its turn at the locks for ever.
            line, keeps_turn = class_line(process_class.pk), not run.is_resident_task
            return Hold(Reason.MAX_PROCESSES, message, line, keeps_place=True, awaits_locks=keeps_turn)
        return None


def _rank(run: Run) -> tuple[datetime | None, int, int]:
    """The order in which a line is released. With any other, its head could wait for a run behind it."""
    return run.placed_at, -run.priority, run.pk or 0


def _same(one: Run, other: Run) -> bool:
    return one is other or (one.pk is not None and one.pk == other.pk)
