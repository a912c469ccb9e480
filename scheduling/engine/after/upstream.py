"""How the jobs that a run comes after stand, and what its wait goes back to."""

import random
from collections import defaultdict, deque
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import OuterRef, Subquery

from scheduling import access, batches
from scheduling.db import sql
from scheduling.engine.core.decisions import Wait
from scheduling.engine.work import status
from scheduling.engine.work.status import Standing, Work
from scheduling.models import Job, Reason, Revision, Role, Run, Trigger
from scheduling.models.run import SCHEDULED, RunQuerySet
from scheduling.models.states import DONE
from scheduling.timetables import Timetables

MOST_NAMED = 3


class Upstream(NamedTuple):
    """One of the jobs that a run comes after, with the due time and the latest run that count."""

    name: str
    #: None if the follower's owner no longer sees it.
    job: Job | None = None
    due_at: datetime | None = None
    run: Run | None = None

    @property
    def has_succeeded(self) -> bool:
        return bool(self.run and self.run.state in DONE)

    @property
    def is_live(self) -> bool:
        return bool(self.run and not self.run.finished_at)

    @property
    def record(self) -> Run | None:
        """Its run or, if it has none, the span in which its due time was passed over."""
        return self.run or (self.job and self.due_at and Run.objects.span_over(self.job, self.due_at)) or None

    @property
    def standing(self) -> Standing:
        """How the work stands that the follower waits for."""
        if self.job and self.run:
            return status.of(Work.of(self.run, self.job))
        return status.of(Work(self.job, self.due_at)) if self.job and self.due_at else Standing()


class Upstreams:
    """Answers for one decision, so it reads each job's links and each run's upstreams only once."""

    def __init__(self) -> None:
        self._timetables = Timetables()
        self._links: dict[int, list[Upstream]] = {}
        self._found: dict[tuple[int, datetime, int | None], list[Upstream]] = {}

    def of(self, run: Run, job: Job) -> list[Upstream]:
        """In the order in which `after` names them."""
        key = (job.pk, run.due_at, run.pk)
        if key not in self._found:
            find = self._for_due_time if job.definition.schedule else self._for_request
            self._found[key] = find(run, self._named_by(job))
        return self._found[key]

    def unmet(self, run: Run, job: Job) -> list[Upstream]:
        return [each for each in self.of(run, job) if not each.has_succeeded]

    def awaits_success(self, run: Run, job: Job, now: datetime) -> Wait | None:
        """The wait for the jobs that have not succeeded.

        The wait names one of them at random. So of a thousand that end one by one, only about seven have the
        run considered again.
        """
        if not (job.definition.after and run.attempt == 1 and (unmet := self.unmet(run, job))):
            return None
        names = [each.name if each.job else f"{each.name} (which its owner does not see)" for each in unmet]
        more = f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else ""
        chosen = random.choice(unmet)
        message = f"Waiting for {', '.join(names[:MOST_NAMED])}{more} to succeed."
        return Wait(Reason.AFTER, message, awaited=(chosen.job.pk if chosen.job else None, chosen.due_at))

    def received(self, run: Run, job: Job) -> dict[str, Any]:
        """What they returned. The later name wins."""
        ids = [each.run.pk for each in self.of(run, job) if each.run]
        returned = dict(Run.objects.filter(pk__in=sql.among(ids)).values_list("pk", "returned"))
        return {name: value for key in ids for name, value in (returned.get(key) or {}).items()}

    def trace(self, run: Run, job: Job) -> list[Upstream]:
        """The way from a waiting run to its first cause. One that has ended goes before one that goes on."""
        seen = {run.pk}
        ways: deque[tuple[Run, Job, list[Upstream]]] = deque([(run, job, [])])
        going_on: list[Upstream] = []
        while ways:
            run, job, way = ways.popleft()
            for each in self.unmet(run, job):
                if not (each.job and each.run and each.is_live):
                    return [*way, each]
                if each.run.reason != Reason.AFTER:
                    going_on = going_on or [*way, each]
                elif each.run.pk not in seen:
                    seen.add(each.run.pk)
                    ways.append((each.run, each.job, [*way, each]))
        return going_on

    def will_be_released(self, run: Run, job: Job) -> bool:
        """Whether what it waits for goes on, and will not give way to a newer due time itself."""
        if not (way := self.trace(run, job)):
            return True
        cause = way[-1]
        if not (cause.job and cause.run and cause.is_live):
            return False
        is_untaken = cause.run.trigger == Trigger.SCHEDULE and not cause.run.started_at
        return not (is_untaken and cause.job.definition.prefers_newer_due_time)

    def cause(self, run: Run, job: Job) -> Standing:
        """How the work stands that the run's wait goes back to."""
        way = self.trace(run, job)
        return way[-1].standing if way else Standing()

    def due_time_of(self, job: Job, moment: datetime) -> datetime | None:
        """The job's own latest due time up to that moment."""
        definition = job.definition
        return (
            None if self._timetables.problem(definition) else self._timetables.of(definition).latest(moment)
        )

    def runs_for(self, job_ids: Collection[int], due: datetime) -> list[Run]:
        """These jobs' runs for that due time. The forecast adds its own to these, and to `asked_runs`."""
        return list(_attempts().filter(job__in=sql.among(job_ids), due_at=due, piece=SCHEDULED))

    def asked_runs(self, run_ids: Collection[int], job_ids: Collection[int]) -> list[Run]:
        """The runs with these ids, and of each of these jobs the latest run whose time has come."""
        asked = _attempts().filter(job=OuterRef("pk")).exclude(reason=Reason.DELAY).order_by("-pk")
        jobs = Job.objects.filter(pk__in=sql.among(job_ids))
        latest = jobs.values_list(Subquery(asked.values("pk")[:1]), flat=True)
        return list(_attempts().filter(pk__in=sql.among([*run_ids, *filter(None, latest)])))

    def forget(self) -> None:
        """Look at the runs anew."""
        self._found.clear()

    def _latest_runs(self, job_ids: list[int], due: datetime, is_scheduled: bool) -> dict[int, Run]:
        """Each job's latest run for that due time. To a scheduled run, a cancelled repetition is none."""
        latest: dict[int, Run] = {}
        for run in sorted(self.runs_for(job_ids, due), key=lambda run: run.pk):
            was_called_off = run.finished_at and not run.started_at and run.state not in DONE
            if not (is_scheduled and was_called_off and run.job_id in latest):
                latest[run.job_id] = run
        return latest

    def _named_by(self, job: Job) -> list[Upstream]:
        if job.pk not in self._links:
            links = {link.name: link for link in access.dependencies(job).filter(waits=True)}
            Revision.preload(link.target for link in links.values())
            self._links[job.pk] = [
                Upstream(links[name].current_name, links[name].target) if name in links else Upstream(name)
                for name in job.definition.after_names
            ]
        return self._links[job.pk]

    def _for_due_time(self, run: Run, named: list[Upstream]) -> list[Upstream]:
        """A run at this very due time counts first, since that job's schedule may have been edited since."""
        jobs = {each.job.pk: each.job for each in named if each.job}
        is_scheduled = run.trigger == Trigger.SCHEDULE
        runs = self._latest_runs(list(jobs), run.due_at, is_scheduled)
        due_times: dict[int, datetime | None] = dict.fromkeys(runs, run.due_at)
        earlier = defaultdict(list)
        for key in jobs.keys() - runs.keys():
            due_times[key] = due = self.due_time_of(jobs[key], run.due_at)
            if due and due != run.due_at:
                earlier[due].append(key)
        for due, keys in earlier.items():
            runs |= self._latest_runs(keys, due, is_scheduled)
        return [
            each._replace(due_at=due_times[each.job.pk], run=runs.get(each.job.pk)) if each.job else each
            for each in named
        ]

    def _for_request(self, run: Run, named: list[Upstream]) -> list[Upstream]:
        """Each job's run that has arrived for this one, or else its latest, unless that was used up."""
        arrived = {int(key): run_id for key, run_id in (run.arrived or {}).items()}
        others = [each.job.pk for each in named if each.job and each.job.pk not in arrived]
        runs = {each.job_id: each for each in self.asked_runs(arrived.values(), others)}
        if run.arrived is not None:
            runs = {key: each for key, each in runs.items() if key in arrived or each.state not in DONE}
        return [each._replace(run=runs.get(each.job.pk)) if each.job else each for each in named]


def awaited_runs(job_id: int) -> set[int]:
    """The job's runs that a waiting run of another job is going to need."""
    followers = batches.followers([job_id]).values("job")
    waiting = Run.objects.due().waiting().filter(job__in=followers, attempt=1)
    if not (found := list(waiting.values_list("due_at", "arrived"))):
        return set()
    job, upstreams = Job.objects.get(pk=job_id), Upstreams()
    due_times = {time for due, _ in found for time in (due, upstreams.due_time_of(job, due)) if time}
    runs = Run.objects.filter(job=job, due_at__range=(min(due_times), max(due_times)))
    arrived = {run_id for _, each in found for run_id in (each or {}).values()}
    return arrived | {run_id for run_id, due in runs.values_list("pk", "due_at") if due in due_times}


def _attempts() -> RunQuerySet:
    return Run.objects.dated().exclude(role=Role.SPAN).defer("returned", "received", "params")
