"""Turns due times into runs. Each one is written in the transaction that steps the job's cursor past it."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import Count

from scheduling.db import sql
from scheduling.definitions.windows import earliest_start
from scheduling.engine import endings, release, requirements, transitions
from scheduling.engine.gates import Ledger, why_held
from scheduling.engine.quarantine import each_alone
from scheduling.engine.transitions import Transitions
from scheduling.models import Job, Reason, Revision, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome
from scheduling.models.run import WAITING
from scheduling.timetables import INSTANT, Timetable, Timetables

BATCH = 1000
LATE_BUT_NO_OUTAGE = timedelta(seconds=5)


def plan_due(now: datetime) -> int:
    """Plan one batch of the due jobs that no other Beat holds, and say how many there were."""
    due = Job.objects.filter(next_due_at__lte=now).order_by("next_due_at")
    if not due.exists():  # on SQLite a transaction would take the write lock
        return 0
    jobs: list[Job] = []

    def plan(job_ids: list[int]) -> None:
        with transitions.begin(now) as changes:
            chosen = due.filter(pk__in=job_ids) if job_ids else due[:BATCH]
            locked = transitions.lock_jobs(chosen, skip_locked=True)
            jobs.extend(() if job_ids else locked)
            account(changes, locked)

    try:
        plan([])
    except Exception:
        if not jobs:
            raise
        each_alone(plan, [job.pk for job in jobs], now)
    return len(jobs)


def account(changes: Transitions, jobs: Collection[Job], until: datetime | None = None) -> None:
    """Give each due time of these locked jobs, up to now or `until`, its run."""
    until = until or changes.now
    if due := [job for job in jobs if job.next_due_at and job.next_due_at <= until]:
        _Planner(changes, due, until).plan()


class _Planner:
    def __init__(self, changes: Transitions, jobs: list[Job], until: datetime) -> None:
        self.changes, self.jobs, self.until = changes, jobs, until
        self.definitions = Revision.definitions(job.revision_id for job in jobs)
        self.timetables = Timetables()
        self.ledger = Ledger(jobs)
        job_ids = sql.among([job.pk for job in jobs])
        unplaced = Run.objects.filter(job__in=job_ids, finished_at=None, placed_at=None)
        self.backlog = Counter(dict(unplaced.values_list("job").annotate(Count("pk"))))
        earlier = sql.among([job.passed_over_id for job in jobs if job.passed_over_id])
        self.passed_over = {run.job_id: run for run in Run.objects.filter(pk__in=earlier)}

    def plan(self) -> None:
        for job in self.jobs:
            self._plan_job(job, self.timetables.of(self.definitions[job.revision_id]))
        self.changes.flush()
        for job in self.jobs:
            if record := self.passed_over.get(job.pk):
                self.changes.set(job, passed_over_id=record.pk)
            if not job.next_due_at:
                endings.finish_if_done(self.changes, job)

    def _plan_job(self, job: Job, timetable: Timetable) -> None:
        definition = job.definition
        due, now = job.next_due_at, self.until
        assert due
        outage = now - due > LATE_BUT_NO_OUTAGE

        if job.is_held:
            due = self._pass_over(job, due, now, Outcome(RunState.SKIPPED, *why_held(job)))
        elif outage and definition.catch_up != "all":
            latest = timetable.last_in(due, now) or due
            runs_latest = definition.catch_up == "latest" or now - latest <= LATE_BUT_NO_OUTAGE
            message = f"No scheduler was at work then, and catch_up is {definition.catch_up}."
            missed = Outcome(RunState.MISSED, Reason.OUTAGE, message)
            due = self._pass_over(job, due, latest - INSTANT if runs_latest else latest, missed)
        if due and definition.start_deadline:
            missed = Outcome(
                RunState.MISSED, Reason.START_DEADLINE, "No scheduler saw it within its deadline."
            )
            due = self._pass_over(
                job, due, now - timedelta(seconds=definition.start_deadline) - INSTANT, missed
            )

        waits_its_turn = definition.mode == "asap" or (outage and definition.catch_up == "all")
        while due and due <= now:
            due = self._offer(job, due, waits_its_turn)
        self.changes.set(job, next_due_at=due, accounted_until=max(now, job.accounted_until))

    def _offer(self, job: Job, due: datetime, waits_its_turn: bool) -> datetime | None:
        """Run this due time, or pass over it and others for the same reason. Returns the next one."""
        definition = job.definition
        if (opens := earliest_start(definition.windows, definition.zone, due)) > due:
            closed = Outcome(RunState.SKIPPED, Reason.WINDOW, "It was outside the job's windows.")
            return self._pass_over(job, due, min(opens - INSTANT, self.until), closed)
        if unmet := requirements.first_unmet(job, due):
            return self._pass_over(job, due, self.until, Outcome(RunState.SKIPPED, Reason.REQUIRES, unmet))

        deadline = definition.start_deadline
        expires_at = due + timedelta(seconds=deadline) if deadline else None
        places = self.ledger.places[job.pk]
        waiting = [run for run in places if run.state in WAITING]
        replaces = (definition.mode, definition.catch_up) == ("next", "latest")
        if replaces and (untaken := self._untaken(job, waiting)):
            self._replace(job, untaken, due, expires_at)
        elif len(places) + self.backlog[job.pk] < definition.cap:
            self._create(job, due, expires_at)
        elif not waits_its_turn:
            return self._skip_at_cap(job, due)
        elif len(waiting) + self.backlog[job.pk] < definition.max_backlog:
            self._create(job, due, expires_at)
        else:
            message = f"The backlog was full: max_backlog is {definition.max_backlog}."
            return self._pass_over(
                job, due, self.until, Outcome(RunState.SKIPPED, Reason.MAX_BACKLOG, message)
            )
        return None if definition.mode == "single" else self.timetables.of(definition).next_after(due)

    def _untaken(self, job: Job, placed: list[Run]) -> Run | None:
        untaken = next((run for run in placed if run.trigger == Trigger.SCHEDULE), None)
        if untaken or not self.backlog[job.pk]:
            return untaken
        self.changes.flush()
        return Run.objects.filter(job=job, finished_at=None, placed_at=None, trigger=Trigger.SCHEDULE).last()

    def _create(self, job: Job, due: datetime, expires_at: datetime | None) -> None:
        run = self.changes.create(job, Trigger.SCHEDULE, due, expires_at=expires_at)
        verdict = self.ledger.verdict(run, job, self.until, first_in_line=not self.backlog[job.pk])
        release.enact(self.changes, self.ledger, run, job, verdict)
        self.backlog[job.pk] += not run.placed_at

    def _replace(self, job: Job, run: Run, due: datetime, expires_at: datetime | None) -> None:
        """The row moves to the newer due time, so it keeps its message and its place in any line."""
        cause = run.message or "No worker had taken it."
        replaced = Outcome(RunState.SKIPPED, Reason.REPLACED, f"A newer due time took its place. {cause}")
        self._record(job, run.due_at, run.due_at, replaced, None)
        self.changes.set(run, due_at=due, expires_at=expires_at)

    def _skip_at_cap(self, job: Job, due: datetime) -> datetime | None:
        places = self.ledger.places[job.pk]
        if not places or not all(run.pk for run in places):
            self.changes.flush()
        live = Run.objects.filter(job=job, finished_at=None).values_list("pk", flat=True)
        blocker = min((run.pk for run in places), default=None) or live.first()
        behind = f", behind run {blocker}" if blocker else ""
        message = f"The job was at max_instances ({job.definition.cap}){behind}."
        return self._pass_over(
            job, due, self.until, Outcome(RunState.SKIPPED, Reason.MAX_INSTANCES, message), blocker
        )

    def _pass_over(
        self, job: Job, first: datetime, until: datetime, why: Outcome, blocker: int | None = None
    ) -> datetime | None:
        """Record any due times from `first` to `until` as not run. Returns the next one."""
        if first > until:
            return first
        timetable = self.timetables.of(job.definition)
        following = timetable.next_after(first)
        last = timetable.last_in(first, until) if following and following <= until else first
        self._record(job, first, last or first, why, blocker)
        return timetable.next_after(last or first)

    def _record(self, job: Job, first: datetime, last: datetime, why: Outcome, blocker: int | None) -> None:
        timetable = self.timetables.of(job.definition)
        count = 1 if first == last else timetable.count_in(first, last)
        record = self.passed_over.get(job.pk)
        if (
            record
            and (record.reason, record.message, record.revision_id)
            == (why.reason, why.message, job.revision_id)
            and timetable.next_after(record.last_due_at or record.due_at) == first
        ):
            self.changes.set(
                record, covers=record.covers + count, last_due_at=last, finished_at=self.changes.now
            )
            return
        record = self.changes.create(job, Trigger.SCHEDULE, first, covers=count, blocked_by_id=blocker)
        self.changes.set(record, last_due_at=last if count > 1 else None)
        self.changes.end(record, job, why)
        self.passed_over[job.pk] = record
