"""Why a job did or did not run at some time: from its runs, and where there is none, from the audit trail."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Any

from django.utils import timezone

from scheduling import access
from scheduling.access import audit
from scheduling.definitions import CalendarDefinition, Timing, versions
from scheduling.errors import HorologError
from scheduling.models import Change, Job, JobState, Line, LineKind, Node, Reason, Run, RunState, Trigger
from scheduling.models.states import PASSED_OVER, WAITING
from scheduling.monitoring import nodes, summaries
from scheduling.rules import referenced_names
from scheduling.timetables import INSTANT, Timetable, Timetables, localise

MOST_RUNS = 20
MOST_HOLDERS = 5
YEARS = range(1900, 9001)

_STATE_CHANGES = ("resumed", JobState.PAUSED, JobState.STOPPED, JobState.FINISHED)


@dataclass(frozen=True)
class Explanation:
    """`lines` are sentences, the answer first. `runs` are the records of `due_at`, oldest first.

    `cause` is the first record's reason, or else its state. Without a record it is one of not_due, excluded,
    no_schedule, not_yet, not_created, finished, stopped, pruned, unplanned, unreadable and unknown.
    A run on a queue that nobody serves has no_worker.
    """

    cause: str
    lines: list[str]
    due_at: datetime | None = None
    runs: list[Run] = field(default_factory=list)


def explain(job: Job, at: datetime | date | None = None, user: Any = None) -> Explanation:
    """Explain the due time in the day, minute or second `at`, local to the job if naive; or the latest one.

    The caller has checked that `user` sees the job. No other job is named that the user does not see.
    """
    if at and at.year not in YEARS:
        raise HorologError(f"The year must be from {YEARS[0]} to {YEARS[-1]}.")
    if problem := Timetables().problem(job.definition):
        return Explanation("unreadable", [problem])
    inquiry = _Inquiry(job, user)
    found = inquiry.during(*_span(at, job.definition)) if at else inquiry.latest()
    if not at or found.cause == "not_yet":
        found.lines.append(inquiry.outlook())
    return found


def read_time(text: str) -> datetime | date:
    """A date alone stands for the whole day."""
    text = text.strip()
    try:
        return date.fromisoformat(text) if len(text) <= len("2027-03-01") else datetime.fromisoformat(text)
    except ValueError:
        raise HorologError(f"{text[:50]!r} is not a time. Write 2027-03-01 or 2027-03-01T18:00.") from None


def _span(at: datetime | date, timing: Timing) -> tuple[datetime, datetime]:
    if not isinstance(at, datetime):
        first, following = (
            localise(datetime.combine(day, time()), timing) for day in (at, at + timedelta(1))
        )
        return first, following - INSTANT
    first = localise(at.replace(microsecond=0), timing)
    return first, first + timedelta(seconds=1 if at.second else 60) - INSTANT


class _Inquiry:
    def __init__(self, job: Job, user: Any) -> None:
        self.job, self.user, self.now = job, user, timezone.now()
        self.runs = Run.objects.filter(job=job)
        self.served = nodes.served_queues()
        self.edits = audit.edits(job.changes.filter(section="job"))

    def latest(self) -> Explanation:
        job = self.job
        since = max(job.created_at, job.accounted_until)
        due = self._timetable(self.now).last_in(since + INSTANT, self.now) if job.next_due_at else None
        if due:
            return self._of(due)
        if record := self.runs.filter(trigger=Trigger.SCHEDULE).order_by("-due_at").first():
            return self._of(record.last_due_at or record.due_at)
        if record := self.runs.order_by("pk").last():
            return self._of(record.due_at)
        if job.definition.schedule:
            return Explanation("not_yet", [f"It has not been due since {self._written(job.created_at)}."])
        return self._unscheduled()

    def during(self, first: datetime, last: datetime) -> Explanation:
        """Explain the first due time in a span. Records count first: the schedule may have been edited."""
        within = self.runs.filter(due_at__range=(first, last)).order_by("due_at")
        starts = [first, *(edit.at for edit in self.edits if first < edit.at <= last)]
        times = {self._timetable(start).next_after(start - INSTANT) for start in starts}
        times = {due for due in times if due and due <= last and self._timetable(due).count_in(due, due)}
        times.add(within.filter(trigger=Trigger.SCHEDULE).values_list("due_at", flat=True).first())
        due = min(filter(None, times), key=lambda due: (due <= self.job.created_at, due), default=None)
        due = due or within.values_list("due_at", flat=True).first()
        if not due:
            return self._not_due(first, last)
        found = self._of(due)
        if (others := self._timetable(due).count_in(due + INSTANT, last)) > 0:
            found.lines.append(f"It has {others:,} more due time(s) until {self._written(last)}.")
        return found

    def outlook(self) -> str:
        job = self.job
        if job.is_inactive:
            return f"As things stand it will not run. {job.inactivity.message}"
        if job.state == JobState.FINISHED:
            return f"The job is finished: {job.reason}"
        due = summaries.next_due_at(job)
        return f"The job is active{f', and next due at {self._written(due)}' if due else ''}."

    def _of(self, due: datetime) -> Explanation:
        runs = list(self.runs.filter(due_at=due).order_by("pk")[:MOST_RUNS])
        earlier = self.runs.filter(trigger=Trigger.SCHEDULE, due_at__lt=due).order_by("-due_at").first()
        if earlier and earlier.last_due_at and earlier.last_due_at >= due:
            runs.insert(0, earlier)
        local = due.astimezone(self.job.definition.zone)
        if not runs:
            cause, line = self._unrecorded(due)
            return Explanation(cause, [f"Due at {self._written(due)}: {line}"], local)
        lines = [line for run in runs for line in (self._told(run), *self._holders(run))]
        lines[0] = f"Due at {self._written(due)}: {lines[0]}"
        first = runs[0]
        unserved = first.state == RunState.QUEUED and first.queue not in self.served
        return Explanation("no_worker" if unserved else first.reason or first.state, lines, local, runs)

    def _told(self, run: Run) -> str:
        state = RunState(run.state).label.lower()
        if run.state in PASSED_OVER:
            told = f"It was {state} (run {run.pk})."
        elif run.started_at:
            ending = f"ended as {state}" if run.finished_at else "is still running"
            told = f"Run {run.pk} started at {self._written(run.started_at)} and {ending}."
        else:
            told = f"Run {run.pk} {'is' if run.state in WAITING else 'was'} {state}."
        origin = {Trigger.RETRY: f"Attempt {run.attempt}: ", Trigger.BACKFILL: "Backfill: "}
        told = f"{origin.get(Trigger(run.trigger), '')}{told} {self._message(run)}".strip()
        if run.last_due_at:
            span = f"from {self._written(run.due_at)} to {self._written(run.last_due_at)}"
            told += f"{'' if told.endswith('.') else '.'} This goes for {run.covers:,} due times, {span}."
        return told

    def _message(self, run: Run) -> str:
        if run.reason == Reason.REQUIRES and not access.sees_all(self.user):
            seen = {link.name for link in access.dependencies(self.job, self.user)}
            if any(needed.job not in seen for needed in run.definition.requires):
                return f"{Reason.REQUIRES.label}."
        message = summaries.message_of(run, self.served)
        return message or (f"{Reason(run.reason).label}." if run.reason else "")

    def _holders(self, run: Run) -> list[str]:
        """Who has the slot for which a run waits."""
        line = Line(run.line)
        holding = Run.objects.filter(placed_at__isnull=False).exclude(pk=run.pk)
        if line.kind == LineKind.JOB:
            holding = holding.filter(job=run.job_id)
        elif line.kind == LineKind.CLASS:
            holding = holding.filter(process_class_id=int(line.key)).exclude(state=RunState.PENDING)
        elif line.kind == LineKind.LOCK:
            holding = holding.filter(locks__isnull=False, locks__has_key=line.key).exclude(
                state=RunState.PENDING
            )
        else:
            return []
        shown = access.of_jobs(holding, self.user).order_by("pk").values_list("pk", "job__name")
        names = [f"run {run_id} of {name}" for run_id, name in shown[:MOST_HOLDERS]]
        if (others := holding.count() - len(names)) > 0:
            names.append(f"{others:,} other run(s)")
        return [f"It waits behind {', '.join(names)}."] if names else []

    def _unrecorded(self, due: datetime) -> tuple[str, str]:
        job = self.job
        if due <= job.created_at:
            return "not_created", f"The job did not exist until {self._written(job.created_at)}."
        if due > self.now:
            return "not_yet", "That time has not come."
        states = job.changes.filter(section="job", action__in=_STATE_CHANGES, at__lte=due)
        then = states.order_by("at", "pk").values_list("new", flat=True).last() or {}
        state, reason = then.get("state", JobState.ACTIVE), then.get("reason")
        held = f"The job was {state}{'' if state == JobState.PAUSED else ':'} {reason}"
        if state == JobState.FINISHED:
            return "finished", held
        if job.pruned_until and due <= job.pruned_until:
            pruned = f"Its record was pruned, like others up to {self._written(job.pruned_until)}."
            return "pruned", pruned if state == JobState.ACTIVE else f"{pruned} {held}"
        if job.next_due_at and due >= job.next_due_at:
            beat = "Beat is behind" if nodes.alive(Node.Role.BEAT).exists() else "no Beat is running"
            return "unplanned", f"It has no run yet, because {beat}. catch_up is {job.definition.catch_up}."
        if state == JobState.STOPPED:
            return "stopped", held
        if job.definition.runs_once:
            return "finished", "The job's mode is single, and its one due time was an earlier one."
        return "unknown", "It has no record, and the audit trail does not say why."

    def _not_due(self, first: datetime, last: datetime) -> Explanation:
        timing, timetable = self._timing(first), self._timetable(first)
        if not timetable.rule:
            return self._unscheduled()
        is_day = last - first > timedelta(minutes=1)
        local = first.astimezone(self.job.definition.zone)
        answer = f"It is not due {f'on {local.date()}' if is_day else f'at {self._written(first)}'}"
        if calendar := timetable.rule.excluded_by(first):
            answer += f": the calendar {calendar} excludes that day"
        elif timing.end_at and first > localise(timing.end_at, timing):
            answer += f": its schedule ends at {self._written(localise(timing.end_at, timing))}"
        elif last < self.job.created_at:
            answer += f", and did not exist until {self._written(self.job.created_at)}"
        tense = "is" if timing.schedule == self.job.definition.schedule else "then was"
        lines = [f"{answer}.", f"Its schedule {tense}: {timetable.rule.describe()} ({timing.timezone})."]
        nearest = (timetable.last_in(self.job.created_at, first), timetable.next_after(last))
        if times := [self._written(due) for due in nearest if due]:
            lines.append(f"The nearest due time{'s are' if times[1:] else ' is'} {' and '.join(times)}.")
        return Explanation("excluded" if calendar else "not_due", lines)

    def _unscheduled(self) -> Explanation:
        definition = self.job.definition
        starts = "on demand"
        if definition.order:
            starts = "when an order waits"
        elif definition.repeat or definition.min_tasks:
            starts = "after its last run has ended"
        return Explanation("no_schedule", [f"It had no schedule and no run then: it starts only {starts}."])

    def _timing(self, at: datetime) -> Timing:
        """The job's "when" as it was at that time, or as it first was."""
        keys = audit.keys_at(at, self.edits, self.job.definition.stored())
        return Timing.model_validate({key: keys[key] for key in Timing.model_fields if key in keys})

    def _timetable(self, at: datetime) -> Timetable:
        timing, timetables = self._timing(at), Timetables()
        if referenced_names(timing.schedule or ""):
            timetables.calendars = _calendars_as_of(at, timetables.calendars)
        return timetables.of(timing)

    def _written(self, instant: datetime) -> str:
        return instant.astimezone(self.job.definition.zone).isoformat(" ", "seconds")


def _calendars_as_of(at: datetime, present: dict[str, CalendarDefinition]) -> dict[str, CalendarDefinition]:
    by_name = defaultdict(list)
    for edit in audit.edits(Change.objects.filter(job=None, section="calendar")):
        by_name[edit.name].append(edit)
    then = dict(present)
    for name, edits in by_name.items():
        keys = audit.keys_at(at, edits, present[name].stored() if name in present else {})
        if not (definition := versions.load(CalendarDefinition, keys)).problem:
            then[name] = definition
    return then
