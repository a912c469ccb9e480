"""Whether a run may start now, and if not, what it waits for.

A run first gets one of its job's places, and keeps it while it waits for locks and for its class. So a
job's backlog stays in the job's own line, and the shared lines hold at most `max_instances` runs of each job.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Self

from django.db.models import Count

from scheduling.db import sql
from scheduling.definitions.windows import earliest_start
from scheduling.engine.after.upstream import Upstream, Upstreams
from scheduling.engine.core import locking
from scheduling.engine.core.transitions import Wait
from scheduling.engine.work import turns
from scheduling.models import Job, JobState, Line, Lock, Maintenance, Reason, Role, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome

#: A run waits, ends with an outcome, or with `None` may go on.
Verdict = Wait | Outcome | None

FIRST_WAITERS = 10
MOST_NAMED = 3
SKIPPED_AFTER_MAINTENANCE = Outcome(RunState.SKIPPED, Reason.MAINTENANCE, "Maintenance was ended with skip.")
#: Nobody knows whether such a one-off has run, so it stays a gap for a person to decide on.
MAY_HAVE_RUN = Outcome(
    RunState.MISSED,
    Reason.OUTAGE,
    "Its time came while no Beat was at work, and maintenance was ended with skip. "
    "If the database was restored, it may have run.",
)

# SQLite uses a partial index only for an alternative that repeats its condition.
_RUNNING_OR_CLAIMED = """WHERE placed_at IS NOT NULL AND job_id IN {jobs} AND state = 'running'
    OR placed_at IS NOT NULL AND id IN {runs}"""


def own_verdict(run: Run, job: Job, now: datetime) -> Verdict:
    """The verdict of the gates that do not depend on other runs."""
    definition = job.definition
    is_kept_back = job.is_inactive and not run.forced
    if job.retired_at:
        return Outcome(RunState.SKIPPED, Reason.RETIRED, "The job was retired.")
    if not definition.problem and _has_lost_its_purpose(run, job):
        return Outcome(RunState.SKIPPED, Reason.REDEFINED, "The job's order or min_tasks changed meanwhile.")
    if run.expires_at and run.expires_at < now:
        waited = f" {run.message}" if run.message else " No worker took it."
        return Outcome(
            RunState.MISSED, Reason.START_DEADLINE, f"It did not start within its deadline.{waited}"
        )
    if definition.problem:
        return Wait(Reason.STOPPED, definition.problem)
    if is_kept_back and not _outlasts_a_pause(run, job):
        return Outcome(RunState.SKIPPED, *job.inactivity)
    if run.not_before and run.not_before > now:
        return waiting_until(run.not_before, run, job)
    if is_kept_back:
        return Wait(*job.inactivity)
    if not run.forced and (opens := earliest_start(definition.windows, definition.zone, now)) > now:
        message = f"The job's next window opens at {opens.astimezone(definition.zone).isoformat(' ')}."
        return Wait(Reason.WINDOW, message, until=opens)
    return None


def waiting_until(moment: datetime, run: Run, job: Job) -> Wait:
    """The wait of a run whose time has not come. A further attempt keeps its job's place."""
    message = f"Waiting until {moment.astimezone(job.definition.zone).isoformat(' ', 'seconds')}."
    if run.attempt == 1:
        return Wait(Reason.DELAY, message, until=moment)
    return Wait(Reason.RETRY, message, until=moment, keeps_place=bool(run.placed_at))


def at_cap(job: Job, blocker: int | None) -> Outcome:
    """The outcome of a due time that finds its job at `max_instances`, and does not wait."""
    behind = f", behind run {blocker}" if blocker else ""
    message = f"The job was at max_instances ({job.definition.cap}){behind}."
    return Outcome(RunState.SKIPPED, Reason.MAX_INSTANCES, message)


def backlog_full(job: Job) -> Outcome:
    message = f"The backlog was full: max_backlog is {job.definition.max_backlog}."
    return Outcome(RunState.SKIPPED, Reason.MAX_BACKLOG, message)


def _waiting_for(unmet: list[Upstream]) -> Wait:
    """The wait for jobs that have not succeeded.

    It names one at random, so of a thousand that end one by one, about seven have the run considered again.
    """
    names = [each.name if each.job else f"{each.name} (which its owner does not see)" for each in unmet]
    more = f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else ""
    chosen = random.choice(unmet)
    message = f"Waiting for {', '.join(names[:MOST_NAMED])}{more} to succeed."
    return Wait(Reason.AFTER, message, awaited=(chosen.job.pk if chosen.job else None, chosen.due_at))


def _outlasts_a_pause(run: Run, job: Job) -> bool:
    """Requests do, since no later due time would do their work. A backfill outlasts only a stop."""
    if run.is_request or (run.origin == Trigger.BACKFILL and job.state == JobState.STOPPED):
        return True
    return job.definition.keeps_due_times and run.trigger != Trigger.MIN_TASKS


def _has_lost_its_purpose(run: Run, job: Job) -> bool:
    """Whether the job was edited so that it would not have made this run."""
    if run.is_step:
        return False
    if run.is_resident != job.definition.order:
        return True
    return (run.is_resident or run.trigger == Trigger.MIN_TASKS) and not (job.resident or job.min_tasks)


class Ledger:
    """Counts who has the slots that some locked jobs need.

    When runs are sent, it counts those that are queued too and keeps lines in order, as a best effort.
    For `claiming` runs it is exact: it counts running ones, under the row locks of the class and the locks.
    """

    def __init__(self, jobs: Collection[Job], now: datetime, claiming: Collection[int] = ()) -> None:
        self._exact = bool(claiming)
        self.upstreams, in_force = Upstreams(), Maintenance.in_force(now)
        #: The one that is on.
        self.maintenance = next((each for each in in_force if each.covers(now)), None)
        self.ended_with_skip = [each for each in in_force if each.skips_up_to is not None]
        self._counted = [RunState.RUNNING] if self._exact else [RunState.QUEUED, RunState.RUNNING]
        self.places: dict[int, list[Run]] = defaultdict(list)
        job_ids = [job.pk for job in jobs]
        if self._exact:
            (job_places, job_values), (run_places, run_values) = sql.listed(job_ids), sql.listed(claiming)
            clauses = _RUNNING_OR_CLAIMED.format(jobs=job_places, runs=run_places)
            placed = sql.select(Run, clauses, *job_values, *run_values)
        else:
            placed = list(Run.objects.placed(job_ids))
        for run in placed:
            self.places[run.job_id].append(run)
        self._load_classes({job.process_class_id for job in jobs if job.process_class.max_processes})
        self._load_locks({lock.name for job in jobs for lock in job.definition.locks})

    @classmethod
    def for_rehearsal(cls, now: datetime, max_shared: dict[str, int | None]) -> Self:
        """An empty one, which counts only what it is told of."""
        ledger = cls([], now)
        ledger._max_shared = max_shared
        return ledger

    def _load_classes(self, ids: set[int]) -> None:
        self._in_class: Counter[int | None] = Counter()
        self._class_has_line: set[int] = set()
        if not ids:
            return
        if self._exact:
            locking.lock_classes(ids)
        else:
            self._class_has_line = {key for key in ids if Run.objects.in_line(Line.of_class(key)).exists()}
        for state in self._counted:
            runs = Run.objects.filter(state=state, process_class_id__in=ids)
            self._in_class.update(dict(runs.values_list("process_class_id").annotate(Count("pk"))))

    def _load_locks(self, names: set[str]) -> None:
        self._max_shared: dict[str, int | None] = {}
        self._locking: list[Run] = []
        if not names:
            return
        locks = locking.lock_named_locks(names) if self._exact else Lock.objects.filter(name__in=names)
        self._max_shared = {lock.name: lock.max_shared for lock in locks}
        runs = Run.objects.filter(locks__isnull=False).only("state", "locks", "placed_at", "priority")
        groups = [runs.filter(state__in=self._counted)]
        if not self._exact:
            # Those who have waited longest keep a newcomer back as well as a whole line would.
            groups += [runs.filter(state=RunState.PENDING).order_by("placed_at")[:FIRST_WAITERS]]
            groups += [runs.in_line(Line.of_lock(name))[:FIRST_WAITERS] for name in names]
        self._locking = list({run.pk: run for group in groups for run in group}.values())

    def verdict(self, run: Run, job: Job, now: datetime, first_in_line: bool = True) -> Verdict:
        if skipping := next((each for each in self.ended_with_skip if each.skips(run)), None):
            is_unsure = run.role == Role.ONE_OFF and not skipping.restored_at
            return MAY_HAVE_RUN if is_unsure else SKIPPED_AFTER_MAINTENANCE
        if verdict := own_verdict(run, job, now):
            return verdict
        if self.maintenance and self.maintenance.covers(now) and not run.despite_maintenance:
            keeps_place = run.attempt > 1 and bool(run.placed_at)
            message = "Waiting for the end of maintenance."
            return Wait(Reason.MAINTENANCE, message, Line.of_maintenance(), keeps_place=keeps_place)
        if run.is_step and job.resident:
            return Wait(Reason.RESIDENT, "Waiting for one of the job's tasks.", Line.of_residents(job.pk))
        if job.definition.after and run.attempt == 1 and (unmet := self.upstreams.unmet(run, job)):
            return _waiting_for(unmet)
        return (
            self._job_gate(run, job, first_in_line) or self._lock_gate(run, job) or self._class_gate(run, job)
        )

    def forget(self, run: Run) -> None:
        """Stop counting a run that is about to change. Call `note` afterwards."""
        self.places[run.job_id] = [other for other in self.places[run.job_id] if not _same(other, run)]
        if run.state in self._counted:
            self._in_class[run.process_class_id] -= 1
        self._locking = [other for other in self._locking if not _same(other, run)]

    def note(self, run: Run) -> None:
        """Count a run as it is now, so that later verdicts reckon with it."""
        if run.placed_at:
            self.places[run.job_id].append(run)
        if run.state in self._counted:
            self._in_class[run.process_class_id] += 1
        if run.locks:
            self._locking.append(run)

    def _job_gate(self, run: Run, job: Job, first_in_line: bool) -> Verdict:
        definition = job.definition
        others = [other for other in self.places[job.pk] if not _same(other, run)]
        if run.placed_at or (run.despite_maintenance and self.maintenance):
            others = [other for other in others if other.state in self._counted]
        has_reached_its_offset = run.trigger == Trigger.SCHEDULE and run.reason == Reason.DELAY
        may_give_way = has_reached_its_offset and not definition.keeps_due_times
        if may_give_way and len(earlier := turns.own(others)) >= definition.cap:
            return at_cap(job, min((other.pk for other in earlier), default=None))
        if len(others) >= definition.cap or not (first_in_line or run.placed_at):
            message = f"Waiting for its turn: the job allows {definition.cap} at once."
            return Wait(Reason.MAX_INSTANCES, message, Line.of_job(job.pk))
        for other in others:
            outdated = other.state == RunState.RUNNING and other.revision_id != job.revision_id
            if outdated and other.definition.work != definition.work:
                message = f"Waiting for run {other.pk}, which runs an earlier definition."
                return Wait(Reason.OLD_DEFINITION, message, Line.of_job(job.pk))
        return None

    def _lock_gate(self, run: Run, job: Job) -> Wait | None:
        for lock in job.definition.locks:
            rivals = [
                other.locks[lock.name]
                for other in self._locking
                if other.locks and lock.name in other.locks and self._goes_before(other, run)
            ]
            most = 1 if lock.exclusive else self._max_shared.get(lock.name)
            if any(rivals) or (most and len(rivals) >= most):
                message = f"Waiting for the lock {lock.name}."
                return Wait(
                    Reason.LOCK, message, Line.of_lock(lock.name), keeps_place=True, awaits_locks=True
                )
        return None

    def _goes_before(self, other: Run, run: Run) -> bool:
        """Whether `other` has the lock or waited first. So shared users cannot starve an exclusive one."""
        if _same(other, run):
            return False
        if other.state in self._counted:
            return True
        if self._exact or run.state == RunState.QUEUED or not other.placed_at:
            return False
        return not (run.placed_at and run.locks) or other.rank < run.rank

    def _class_gate(self, run: Run, job: Job) -> Wait | None:
        process_class = job.process_class
        if not (most := process_class.max_processes):
            return None
        others = self._in_class[process_class.pk]
        if run.state in self._counted and run.process_class_id == process_class.pk:
            others -= 1
        is_behind = process_class.pk in self._class_has_line and not run.placed_at
        if is_behind or others >= most:
            message = f"Waiting for the class {process_class.name}, which allows {most} at once."
            # Idle residents do not give way to another one, so it might keep its turn at the locks for ever.
            keeps_turn = not run.is_resident
            line = Line.of_class(process_class.pk)
            return Wait(Reason.MAX_PROCESSES, message, line, keeps_place=True, awaits_locks=keeps_turn)
        return None


def _same(one: Run, other: Run) -> bool:
    return one is other or (one.pk is not None and one.pk == other.pk)
