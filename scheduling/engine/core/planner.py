"""Turns due times into runs. Each one is written in the transaction that steps the job's cursor past it."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

from django.db.models import Count, Q

from scheduling import access
from scheduling.db import sql
from scheduling.definitions import JobDefinition
from scheduling.definitions.values import format_duration
from scheduling.engine.after.held_up import giving_way
from scheduling.engine.core import committing, endings, locking, quarantine, release, slots
from scheduling.engine.core.gates import Gates
from scheduling.engine.core.transitions import Transaction
from scheduling.engine.maintenance import rules as maintenance_rules
from scheduling.engine.work import gaps, status, turns
from scheduling.models import Job, ProcessClass, Reason, Revision, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome, replaced, skipped
from scheduling.models.states import WAITING
from scheduling.rules import RuleError, parse_zone
from scheduling.timetables import INSTANT, DueTimes, Timetable, Timetables, starts, zones

BATCH = 1000
RUNS_PER_BATCH = 1500
LEAST_SHARE = 3
ZONE_LOOKAHEAD = timedelta(hours=3)
LATE_BUT_NO_OUTAGE = timedelta(seconds=5)


def plan_due(now: datetime, most: int | None = None) -> int:
    """Plan one batch of the due jobs that no other Beat has locked, and say how many are now up to date.

    The latest due times go first and each job gets a share of the batch, so no backlog delays other jobs.
    A job whose pause has run out waits until it is resumed, or its due times since then would be skipped.
    """
    to_resume = Q(paused_until__lte=now) | Q(
        process_class__in=ProcessClass.objects.filter(paused_until__lte=now)
    )
    due = Job.objects.filter(next_due_at__lte=now).exclude(to_resume).order_by("-next_due_at")
    if not due.exists():  # on SQLite a transaction would take the write lock
        return 0

    def plan(tx: Transaction, jobs: list[Job]) -> None:
        plan_jobs(tx, jobs, most_each=max(RUNS_PER_BATCH // max(len(jobs), 1), LEAST_SHARE))

    def plan_chosen(tx: Transaction, job_ids: list[int]) -> None:
        plan(tx, locking.lock_jobs(due.filter(pk__in=job_ids), skip_locked=True))

    jobs: list[Job] = []
    try:
        with committing.transaction(now) as tx:
            jobs = locking.lock_jobs(due[: most or BATCH], skip_locked=True)
            plan(tx, jobs)
    except Exception:
        if not jobs:
            raise
        committing.for_jobs([job.pk for job in jobs], now, plan_chosen)
        return len(jobs)
    return sum(not job.next_due_at or job.next_due_at > now for job in jobs)


def plan_jobs(
    tx: Transaction, jobs: Collection[Job], until: datetime | None = None, most_each: int = sys.maxsize
) -> None:
    """Give each due time of these locked jobs, up to now or `until`, its record."""
    until = until or tx.now
    if due := [job for job in jobs if job.next_due_at and job.next_due_at <= until]:
        due.sort(key=attrgetter("next_due_at", "pk"))  # whoever is planned first is first in a line
        _Planner(tx, due, until, most_each).plan()


def follow_zone_rules(now: datetime) -> None:
    """Move the coming due times that were worked out by other rules of their zone than this host's.

    Planning does so too, but that is too late if the new rules bring a due time forward.
    """
    soon = Job.objects.filter(next_due_at__range=(now, now + ZONE_LOOKAHEAD), due_offset__isnull=False)

    def move(tx: Transaction, job_ids: list[int]) -> None:
        timetables = Timetables()
        for job in locking.lock_jobs_by_id(job_ids).values():
            if job.next_due_at and not timetables.problem(job.definition):
                due = _by_our_rules(job, job.next_due_at, timetables.of(job.definition))
                if not due or due >= now:  # one in the past would look as if no Beat had been at work
                    tx.set_cursor(job, due)

    for zone, offset, due in soon.values_list("zone", "due_offset", "next_due_at").distinct():
        with suppress(RuleError):  # this host does not know the zone, which planning reports
            if due and offset != zones.offset_at(due, parse_zone(zone)):
                ids = list(
                    soon.filter(zone=zone, due_offset=offset, next_due_at=due).values_list("pk", flat=True)
                )
                for begin in range(0, len(ids), BATCH):
                    committing.for_jobs(ids[begin : begin + BATCH], now, move)


def _by_our_rules(job: Job, due: datetime, timetable: Timetable) -> datetime | None:
    """The due time under this host's rules. It stays as it is if it would move to a time that is planned."""
    moved = zones.translated(due, job.due_offset, timetable, job.definition.zone)
    return due if moved and moved <= job.accounted_until else moved


def unmet_requirement(job: Job, due: datetime) -> str | None:
    """Which of the job's `requires` keeps this due time from running, in words."""
    if not (requires := job.definition.requires):
        return None
    links = {link.name: link for link in access.dependencies(job)}
    for needed in requires:
        if not (link := links.get(needed.job)):
            return f"It requires {needed.job}, which is not there."
        target = link.target
        if not status.was_done_since(target, due - timedelta(seconds=needed.within)):
            may_tell = target.last_outcome and access.is_shared_as_widely(target, job)
            last = f" Its last run ended as {target.last_outcome}." if may_tell else ""
            within = format_duration(needed.within)
            return f"It requires {link.current_name} to have succeeded within {within}.{last}"
    return None


def times_of(job: Job, due: datetime) -> dict[str, Any]:
    """The times that the run of this due time gets."""
    definition = job.definition
    start = starts.of_due_time(definition, job.full_name, due) if definition.spread else due
    return {
        "due_at": due,
        "not_before": start if start > due else None,
        "expires_at": definition.expiry(start),
    }


def waits_at_the_cap(definition: JobDefinition, in_maintenance: bool) -> bool:
    """Whether a due time waits its turn. A single one does, since no later one would do its work."""
    return definition.keeps_due_times or definition.runs_once or in_maintenance


class _Planner:
    def __init__(self, tx: Transaction, jobs: list[Job], until: datetime, most_each: int) -> None:
        self.tx, self.jobs, self.until, self.most_each = tx, jobs, until, most_each
        Revision.preload(jobs)
        self.timetables = Timetables()
        self.gates = Gates(jobs, tx.now)
        self.maintenance, self.places = self.gates.maintenance, self.gates.slots.places
        unplaced = Run.objects.due().filter(job__in=sql.among([job.pk for job in jobs]), placed_at=None)
        self.unplaced = unplaced.filter(origin__in=turns.OWN)
        self.backlog = Counter(dict(self.unplaced.values_list("job").annotate(Count("pk"))))
        self.held_up: dict[int, list[Run]] = defaultdict(list)
        if any(job.definition.after for job in jobs):
            for run in self.unplaced.filter(reason=Reason.AFTER):
                self.held_up[run.job_id].append(run)
        self.is_held = bool(self.maintenance.current)
        #: The run that maintenance holds for each job's last due time within it.
        self.held: dict[int, Run] = {}
        if current := self.maintenance.current:
            within = self.unplaced.filter(trigger=Trigger.SCHEDULE, due_at__gte=current.begins_at)
            self.held = {run.job_id: run for run in within.order_by("due_at")}
        span_ids = sql.among([job.passed_over_id for job in jobs if job.passed_over_id])
        #: Each job's latest span, which a further one may join.
        self.spans = {span.job_id: span for span in Run.objects.filter(pk__in=span_ids)}
        self.passed_over: list[gaps.PassedOver] = []

    def plan(self) -> None:
        for job in self.jobs:
            definition = job.definition
            if problem := self.timetables.problem(definition):
                quarantine.stop(self.tx, job, problem)
            else:
                self._plan_job(job, self.timetables.of(definition))
        self.tx.flush()
        gaps.after_planning(self.tx, self.passed_over)
        for job in self.jobs:
            if job.stored_skips:
                self.tx.set_skips(job, (skip for skip in job.skips if skip.last > job.accounted_until))
            if span := self.spans.get(job.pk):
                self.tx.set(job, passed_over_id=span.pk)
            if not job.next_due_at:
                endings.finish_if_done(self.tx, job)

    def _plan_job(self, job: Job, timetable: Timetable) -> None:
        definition = job.definition
        cursor, now = job.next_due_at, self.until
        assert cursor
        due = _by_our_rules(job, cursor, timetable)
        if not due or due > now:
            self.tx.set_cursor(job, due)
            return
        outage = now - max(due, cursor) > LATE_BUT_NO_OUTAGE

        if job.is_inactive:
            due = self._pass_over(job, due, now, Outcome(RunState.SKIPPED, *job.inactivity))
        elif (due := self._skip_as_asked(job, due)) and due <= now and not definition.catches_up_all:
            due = self._catch_up(job, due, timetable, outage)
        if due and definition.start_deadline:
            missed = Outcome(
                RunState.MISSED, Reason.START_DEADLINE, "No scheduler saw it within its deadline."
            )
            due = self._pass_over(job, due, self._last_expired(job), missed)

        waits_its_turn = waits_at_the_cap(definition, self.is_held) or (outage and definition.catches_up_all)
        offered = 0
        while due and due <= now and offered < self.most_each:
            due = self._offer(job, due, waits_its_turn)
            offered += 1
        self.tx.set_cursor(job, due)
        self.tx.set(job, accounted_until=max(min(now, due - INSTANT) if due else now, job.accounted_until))

    def _skip_as_asked(self, job: Job, due: datetime) -> datetime | None:
        """Pass over the due times of a maintenance that was ended with skip before a Beat saw them."""
        end = self.maintenance.skips_until
        return self._pass_over(job, due, min(end, self.until), maintenance_rules.SKIPPED) if end else due

    def _catch_up(self, job: Job, due: datetime, timetable: Timetable, outage: bool) -> datetime | None:
        """Pass over the due times of an outage or a maintenance that `catch_up` does not run."""
        definition = job.definition
        if not (outage or self.is_held):
            return due
        latest = timetable.last_in(due, self.until) or due
        is_on_time = not self.is_held and self.until - latest <= LATE_BUT_NO_OUTAGE
        message = f"No scheduler was at work then, and catch_up is {definition.catch_up}."
        why = (
            self.maintenance.not_caught_up(job)
            if self.is_held
            else Outcome(RunState.MISSED, Reason.OUTAGE, message)
        )
        return self._pass_over(
            job, due, latest - INSTANT if definition.catches_up_latest or is_on_time else latest, why
        )

    def _last_expired(self, job: Job) -> datetime:
        """The time up to which due times have missed their `start_deadline`."""
        offset = job.definition.offset(job.full_name) if job.definition.spread else timedelta()
        return self.until - offset - timedelta(seconds=job.definition.start_deadline or 0) - INSTANT

    def _offer(self, job: Job, due: datetime, waits_its_turn: bool) -> datetime | None:
        """Run this due time, or pass over it and others for the same reason. Returns the next one."""
        definition = job.definition
        if skip := next((skip for skip in job.skips if skip.covers(due)), None):
            return self._pass_over(job, due, min(skip.last, self.until), skipped(skip.note))
        if (opens := starts.opening(definition, due)) > due:
            closed = Outcome(RunState.SKIPPED, Reason.WINDOW, "It was outside the job's windows.")
            return self._pass_over(job, due, min(opens - INSTANT, self.until), closed)
        if unmet := unmet_requirement(job, due):
            return self._pass_over(job, due, self.until, Outcome(RunState.SKIPPED, Reason.REQUIRES, unmet))

        for run, why in giving_way(self.held_up.pop(job.pk, ()), job, self.gates.upstreams, waits_its_turn):
            self.tx.end(run, job, why)
            gaps.after_run(self.tx, job, run)
            self.backlog[job.pk] -= 1
        times = times_of(job, due)
        load = turns.Load(definition, turns.own(self.places[job.pk]), self.backlog[job.pk])
        waiting = [run for run in load.placed if run.state in WAITING]
        if definition.catches_up_latest and (held := self.held.get(job.pk)):
            self._replace(job, held, times, self.maintenance.not_caught_up(job))
        elif definition.prefers_newer_due_time and (untaken := self._untaken(job, waiting)):
            self._replace(job, untaken, times, replaced(untaken.message))
        elif load.has_room(times["not_before"], waits_its_turn, self.until):
            self._create(job, times | {"priority": load.priority})
        elif waits_its_turn:
            return self._pass_over(job, due, self.until, slots.backlog_full(job))
        else:
            return self._skip_at_cap(job, due)
        return None if definition.runs_once else self.timetables.of(definition).next_after(due)

    def _untaken(self, job: Job, placed: list[Run]) -> Run | None:
        """The job's scheduled run that could start and that no worker has taken, if there is one."""
        untaken = next((run for run in placed if run.trigger == Trigger.SCHEDULE), None)
        if untaken or not self.backlog[job.pk]:
            return untaken
        self.tx.flush()
        return self.unplaced.filter(job=job, trigger=Trigger.SCHEDULE).exclude(reason=Reason.AFTER).last()

    def _create(self, job: Job, times: dict[str, Any]) -> None:
        run = self.tx.create(job, Trigger.SCHEDULE, **times)
        verdict = self.gates.verdict(run, job, self.until, first_in_line=not self.backlog[job.pk])
        release.apply_verdict(self.tx, self.gates, run, job, verdict)
        if not run.placed_at:
            self.backlog[job.pk] += 1

    def _replace(self, job: Job, run: Run, times: dict[str, Any], why: Outcome) -> None:
        """Move the run to the newer due time, so that it keeps its message and its place in any line."""
        former = run.due_at
        self.tx.set(run, **times)
        self._record(job, former, former, why, None)

    def _skip_at_cap(self, job: Job, due: datetime) -> datetime | None:
        places = turns.own(self.places[job.pk])
        if not places or not all(run.pk for run in places):
            self.tx.flush()
        live = self.unplaced.filter(job=job).values_list("pk", flat=True)
        blocker = min((run.pk for run in places), default=None) or live.first()
        return self._pass_over(job, due, self.until, slots.at_cap(job, blocker), blocker)

    def _pass_over(
        self, job: Job, first: datetime, until: datetime, why: Outcome, blocker: int | None = None
    ) -> datetime | None:
        """Record any due times from `first` to `until` as not run. Returns the next one.

        Those that a person has skipped beforehand are recorded as that, whatever else is in their way.
        """
        due: datetime | None = first
        for skip in job.skips:
            due = due and self._pass_over_alike(job, due, min(until, skip.first - INSTANT), why, blocker)
            due = due and self._pass_over_alike(job, due, min(until, skip.last), skipped(skip.note), None)
        return due and self._pass_over_alike(job, due, until, why, blocker)

    def _pass_over_alike(
        self, job: Job, first: datetime, until: datetime, why: Outcome, blocker: int | None
    ) -> datetime | None:
        if first > until:
            return first
        timetable = self.timetables.of(job.definition)
        following = timetable.next_after(first)
        last = timetable.last_in(first, until) if following and following <= until else first
        self._record(job, first, last or first, why, blocker)
        return timetable.next_after(last or first)

    def _record(self, job: Job, first: datetime, last: datetime, why: Outcome, blocker: int | None) -> None:
        """Add these due times to the job's latest span if they continue it, or else to a new one."""
        timetable = self.timetables.of(job.definition)
        count = 1 if first == last else timetable.count_in(first, last)
        span = self.spans.get(job.pk)
        if (
            span
            and (span.reason, span.message, span.revision_id) == (why.reason, why.message, job.revision_id)
            and timetable.next_after(span.last_due_at or span.due_at) == first
        ):
            self.tx.set(span, covers=span.covers + count, last_due_at=last, finished_at=self.tx.now)
        else:
            span = self.spans[job.pk] = self.tx.pass_over(
                job, Trigger.SCHEDULE, first, last, count, why, blocked_by_id=blocker
            )
        if why.leaves_gap or not span.is_excused:
            due_times = DueTimes(timetable, job.definition.windows, job.definition.zone)
            self.passed_over.append(gaps.PassedOver(job, span, due_times, first, last))
