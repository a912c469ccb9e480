"""The switch from django-celery-beat's rows to the jobs imported from them.

The rows are disabled first and the jobs stored afterwards. A job never runs a due time from before it
existed, so no due time fires in both. The switch waits for a moment when none falls between the two.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.apps import apps
from django.utils import timezone

from scheduling.catalog import Report
from scheduling.definitions import Entry, JobDefinition
from scheduling.errors import InvalidError
from scheduling.importers.celery_beat import APP, model, periodic_tasks
from scheduling.importers.translation import Translation
from scheduling.models import JobState
from scheduling.timetables import Timetable, Timetables

# Beat looks for changed rows before each firing; this lets one that had just looked finish.
SETTLING = timedelta(seconds=1)
MARGIN = timedelta(seconds=2)
LONGEST_WAIT = 60


class Takeover:
    """Concerns each job that has the name and the task of an enabled row."""

    def __init__(self, jobs: Sequence[Entry[JobDefinition]]) -> None:
        self._jobs = jobs
        self._rows: dict[int, Any] = {}
        if apps.is_installed(APP) and any(job.definition.python for job in jobs):
            names = Translation()
            rows = {(names.draft(("jobs", row.name), "").name, row.task): row for row in periodic_tasks()}
            matches = (rows.get((job.name, job.definition.python)) for job in jobs)
            self._rows = {index: row for index, row in enumerate(matches) if row and row.enabled}

    def refuse_conflicts(self) -> None:
        message = "a periodic task of this name is enabled, so both would fire. Apply with --take-over."
        jobs = (self._jobs[index] for index in self._rows)
        if conflicts := [job.problem("python", message) for job in jobs if not job.definition.paused]:
            raise InvalidError(conflicts)

    def carry_out(self, apply: Callable[[bool], Report], say: Callable[[str], None]) -> Report:
        """`apply` takes whether it is a dry run."""
        began = timezone.now()
        jobs, timetables = apply(True).jobs, Timetables()
        taken = {
            row: timetables.of(jobs[index].definition)
            for index, row in self._rows.items()
            if jobs[index].state == JobState.ACTIVE
        }
        if not taken:
            return apply(False)
        wait = _until_quiet(list(set(taken.values())), timezone.now() - began + SETTLING)
        say(
            f"Taking over {len(taken)} periodic tasks"
            + (f" in {wait} s, between due times." if wait else ".")
        )
        time.sleep(wait)
        disabled_at = timezone.now()
        try:
            # Beat saves a whole row after firing it, and may so write `enabled` back.
            while _switch(taken, enabled=False):
                time.sleep(SETTLING.total_seconds())
            report = apply(False)
        except BaseException:
            _switch(taken, enabled=True)
            raise
        for index, row in self._rows.items():
            job, stored = self._jobs[index], report.jobs[index]
            if row not in taken:
                report.warnings.append(job.problem("", "is not active, so its periodic task keeps firing."))
            elif (due := taken[row].next_after(disabled_at)) and due <= stored.created_at:
                text = f"the due time {due.isoformat()} fell into the switch; `jobs backfill` runs it."
                report.warnings.append(job.problem("", text))
        return report


def _switch(rows: Iterable[Any], *, enabled: bool) -> bool:
    """Whether any row was not so already."""
    changed = (
        periodic_tasks().filter(pk__in=[row.pk for row in rows], enabled=not enabled).update(enabled=enabled)
    )
    model("PeriodicTasks").update_changed()
    return bool(changed)


def _until_quiet(timetables: Sequence[Timetable], duration: timedelta) -> int:
    """The seconds until the first moment around which the fewest due times lie."""
    now = timezone.now()

    def due_around(moment: datetime) -> int:
        return sum(
            timetable.count_in(moment - MARGIN, moment + duration + MARGIN) for timetable in timetables
        )

    return min(range(LONGEST_WAIT), key=lambda seconds: due_around(now + timedelta(seconds=seconds)))
