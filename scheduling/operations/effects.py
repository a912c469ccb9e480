"""Says what an operation would do, before it is done: what will start, run again and be dropped.

What becomes of a waiting run is asked of the gates, for a copy of the job as the operation would leave it.
"""

import json
from collections import Counter
from copy import copy
from datetime import datetime, time, timedelta
from itertools import pairwise
from typing import Any, TypeVar

from scheduling import access, batches
from scheduling.access.users import Viewer
from scheduling.db import clock, sql
from scheduling.definitions import CalendarDefinition
from scheduling.engine.after.upstream import Upstreams
from scheduling.engine.core import gates
from scheduling.engine.orders import changes, steps
from scheduling.engine.work import status
from scheduling.engine.work.status import Status, Work
from scheduling.models import (
    Calendar,
    Chain,
    Incident,
    Job,
    JobState,
    Maintenance,
    Order,
    OrderState,
    ProcessClass,
    Revision,
    Run,
    RunState,
)
from scheduling.models.outcomes import Outcome
from scheduling.models.run import SCHEDULED
from scheduling.operations import wishes
from scheduling.operations.candidates import Candidate
from scheduling.timetables import INSTANT, Starts, Timetables, localise

Row = TypeVar("Row", Job, ProcessClass)

MOST_COUNTED = 2000
#: An edit of a calendar is told for this many jobs, and this far ahead.
MOST_JOBS, COMPARED_DAYS = 50, 400


def of_pause(job: Job, user: Viewer) -> str:
    if job.state == JobState.PAUSED:
        return _already_paused(job.reason, job.paused_until)
    stop = f"That replaces its being {job.state}: {job.reason}" if job.state != JobState.ACTIVE else ""
    held = batches.listing(batches.downstream([job.pk]), access.jobs(user)) if job.followed else ""
    paused = _changed(job, state=JobState.PAUSED)
    return _joined(
        "Its due times are skipped.", _fate_of_runs([paused]), held and f"That holds up {held}.", stop
    )


def of_resume(job: Job, user: Viewer) -> str:
    if job.state not in (JobState.PAUSED, JobState.STOPPED):
        return f"It is {job.state}, so nothing changes."
    resumed = _changed(job, state=JobState.ACTIVE, paused_until=None)
    if resumed.is_inactive:
        return f"Nothing starts yet. {resumed.inactivity.message}"
    first = Starts.of(resumed, Timetables()).first()
    coming = f"Its next start is at {job.local(first.at)}." if first else ""
    return _joined(_fate_of_runs([resumed]), "What failed or was skipped does not run again.", coming)


def of_retire(job: Job, user: Viewer) -> str:
    if job.definition.cron_job:
        return "It is refused, since it is managed from SQL."
    if followers := batches.listing(batches.after(job), access.jobs(user)):
        return f"It is refused, since it is in the `after` of {followers}."
    if chain := job.chains.first():
        return f"It is refused, since it is a step of {access.mention(chain, user)}."
    retired = _changed(job, retired_at=clock.now())
    return _joined(
        "It never runs again, unless it is saved anew.", _fate_of_runs([retired]), "Its history stays."
    )


def of_run(job: Job, user: Viewer, planned: Candidate | None = None) -> str:
    """Nothing, if a run would simply start. Unless it is `planned` already, it is a plain run."""
    is_member, now = batches.is_member(job), clock.now()
    due = planned.due_at if planned and planned.piece == SCHEDULED else None
    if not planned and not Timetables().problem(job.definition) and (work := wishes.latest_undone(job, now)):
        if live := work.runs.live().first():
            return f"Run {live.pk} is {live.state} for its latest due time, so no run is added."
        due = work.due_at
    is_released = is_member and job.followed and (due or not job.definition.schedule)
    placed = Run.objects.placed([job.pk]).count()
    unmet = job.definition.after and Upstreams().unmet(Run(job=job, due_at=due or now), job)
    return _joined(
        f"It runs for its due time {job.local(due)}." if due else "",
        f"The job is {'paused' if job.is_paused else job.state}, and stays so." if job.is_inactive else "",
        "It waits for the end of maintenance." if Maintenance.is_on_at(now) else "",
        f"It waits for {', '.join(each.name for each in unmet[:5])} to succeed." if unmet else "",
        f"It waits its turn behind {placed} other run(s)." if placed and placed >= job.definition.cap else "",
        "Its success releases the runs that wait for it." if is_released else "",
    )


def of_run_again(run: Run, user: Viewer) -> str:
    if run.step:
        return "It is refused, since it is an order's step."
    standing = status.of(Work.of(run))
    if standing.run and standing.status == Status.OPEN:
        return f"Run {standing.run.pk} is {standing.run.state} for the same work, so none is added."
    succeeded = standing.run if standing.status == Status.DONE else None
    values = {"the parameters": run.params, "the arguments": run.args}
    given = " and ".join(
        f"{name} {json.dumps(value, ensure_ascii=False)}" for name, value in values.items() if value
    )
    return _joined(
        of_run(run.job, user, Candidate(run.job, run.due_at, piece=run.piece)),
        f"It has {given}." if given else "",
        f"Run {succeeded.pk} has done that work already, so it is done a second time." if succeeded else "",
        "It uses the job's present definition, which differs."
        if run.revision_id != run.job.revision_id
        else "",
    )


def of_cancel(run: Run, user: Viewer) -> str:
    if run.finished_at:
        return f"It has ended as {run.state}, so nothing changes."
    return _joined(
        "Its processes are ended wherever they are." if run.started_at else "It is dropped.",
        "It is not tried again.",
        "Its order is suspended." if run.step else "",
        "The runs that wait for it go on waiting." if run.job.followed else "",
    )


def of_pause_class(process_class: ProcessClass, user: Viewer) -> str:
    if process_class.paused:
        return _already_paused(process_class.reason, process_class.paused_until)
    jobs = _jobs_with_runs(_changed(process_class, paused=True), user)
    return _joined("The due times of all its jobs are skipped, whoever owns them.", _fate_of_runs(jobs))


def of_resume_class(process_class: ProcessClass, user: Viewer) -> str:
    if not process_class.paused:
        return "It is active, so nothing changes."
    jobs = _jobs_with_runs(_changed(process_class, paused=False), user)
    return _joined("Its jobs go on with their next due times.", _fate_of_runs(jobs))


def of_suspend_order(order: Order, user: Viewer) -> str:
    if order.state == OrderState.RUNNING:
        return f"The step {order.step} finishes, and then the order stays until it is resumed."
    return f"It stays at {order.step} until it is resumed."


def of_resume_order(order: Order, user: Viewer) -> str:
    if order.suspending:
        return f"It goes on after {order.step}."
    return _from_step(order, changes.step_to_resume(order))


def of_move(order: Order, step: str) -> str:
    if order.state == OrderState.SUSPENDED and _path(order, step):
        return f"It stays suspended. Once it is resumed: {_from_step(order, step)}"
    return _from_step(order, step)


def of_remove_order(order: Order, user: Viewer) -> str:
    is_over = order.state in (OrderState.DONE, OrderState.FAILED)
    dropped = "" if is_over else _listed("These steps are dropped", _path(order, order.step))
    return _joined(
        dropped, "It does not recur." if order.definition.schedule else "", "Its runs stay in the history."
    )


def of_remove_chain(chain: Chain) -> str:
    watch = chain.definition.watch
    return _joined(
        f"Its {chain.orders.count():,} finished order(s) are deleted with it.",
        f"The folder {watch.folder} is no longer watched." if watch else "",
    )


def of_calendar(calendar: Calendar, new: CalendarDefinition, user: Viewer) -> list[str]:
    """For each of the user's jobs whose coming runs the edit changes: on which days."""
    before, after, now = Timetables(), Timetables(), clock.now()
    after.calendars = before.calendars | {calendar.name: new}
    jobs = access.jobs(user).filter(calendars=calendar, retired_at=None).select_related("process_class")
    told = []
    for job in Revision.preloading(jobs.order_by("name")[:MOST_JOBS]):
        old, edited = (
            Starts.of(_changed(job, next_due_at=now), timetables) for timetables in (before, after)
        )
        gains = {
            f"{first.astimezone(job.definition.zone):%a %Y-%m-%d}": edited.count_in(first, last)
            - old.count_in(first, last)
            for first, last in _coming_days(job, now)
        }
        dropped, added = [day for day in gains if gains[day] < 0], [day for day in gains if gains[day] > 0]
        if dropped or added:
            told.append(
                _joined(
                    f"{job.full_name}:",
                    _listed("Runs are dropped on", dropped),
                    _listed("Runs are added on", added),
                )
            )
    return told


def _coming_days(job: Job, now: datetime) -> list[tuple[datetime, datetime]]:
    today = datetime.combine(now.astimezone(job.definition.zone).date(), time())
    midnights = [localise(today + timedelta(days), job.definition) for days in range(COMPARED_DAYS)]
    return [(max(first, now), following - INSTANT) for first, following in pairwise(midnights)]


def of_acknowledge(incident: Incident, user: Viewer) -> str:
    gaps = "The job's gaps stay: run them, mark them done or skip them." if incident.job_id else ""
    return _joined("No more alerts are sent for this incident unless its cause changes.", gaps)


def _from_step(order: Order, label: str) -> str:
    chain = order.chain.definition
    if order.problem or label not in chain.labels:
        return order.problem or f"Its chain has no step {label}."
    if not (path := _path(order, label)):
        return f"It ends as {steps.ending_at(order, chain.step(label))}, and no step runs."
    done = set(
        order.runs.filter(due_at=order.due_at, state=RunState.SUCCEEDED).values_list("step", flat=True)
    )
    ahead = [] if order.state == OrderState.DONE else _path(order, changes.step_to_resume(order))
    passed_by = [each for each in ahead if each not in path]
    return _joined(
        f"{path[0]} starts{', followed by ' + ', '.join(path[1:10]) if path[1:] else ''}.",
        _listed("These have succeeded, and run a second time", [each for each in path if each in done]),
        _listed("These are dropped", passed_by),
    )


def _path(order: Order, label: str) -> list[str]:
    """The steps with jobs that the order takes from there if each succeeds."""
    chain = order.chain.definition
    path: list[str] = []
    step = chain.step(label) if label in chain.labels else None
    while step and step.job and step.label not in path:
        path.append(step.label)
        step = None if step.label == order.definition.end_step else chain.after(step)
    return path


def _already_paused(note: str, until: datetime | None) -> str:
    end = "no earlier than it does now" if until else "never by itself"
    return (
        f"It was paused {note.rstrip('.')}. It stays paused, and resumes {end}, "
        "unless you shorten this pause."
    )


def _jobs_with_runs(process_class: ProcessClass, user: Viewer) -> list[Job]:
    live = Run.objects.due().values("job")
    jobs = list(
        Revision.preloading(access.jobs(user).filter(process_class=process_class, pk__in=live)[:MOST_COUNTED])
    )
    for job in jobs:
        job.process_class = process_class
    return jobs


def _fate_of_runs(jobs: list[Job]) -> str:
    """What the gates would do with the live runs of these jobs."""
    by_id, now = {job.pk: job for job in jobs}, clock.now()
    fates: Counter[str] = Counter()
    for run in Run.objects.live().filter(job__in=sql.among(by_id.keys()))[:MOST_COUNTED]:
        if run.state == RunState.RUNNING:
            fates["running run(s) go on"] += 1
        elif isinstance(verdict := gates.own_verdict(run, by_id[run.job_id], now), Outcome):
            fates["waiting run(s) are dropped"] += 1
        else:
            fates[
                "waiting run(s) go on waiting" if verdict else "waiting run(s) start as their turn comes"
            ] += 1
    at_least = "At least " if fates.total() == MOST_COUNTED else ""
    return " ".join(f"{at_least}{count:,} {fate}." for fate, count in sorted(fates.items()))


def _changed(row: Row, **values: Any) -> Row:
    vars(other := copy(row)).update(values)
    return other


def _listed(caption: str, names: list[str]) -> str:
    more = f" and {len(names) - 10:,} more" if names[10:] else ""
    return f"{caption}: {', '.join(names[:10])}{more}." if names else ""


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
