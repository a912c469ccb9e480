"""How long jobs take and how often they fail."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median

from scheduling import access
from scheduling.access.users import Viewer
from scheduling.db import sql
from scheduling.errors import HorologError
from scheduling.models import Job, Role, RunState
from scheduling.models.states import CUT_SHORT, FAILURES

WEEK = timedelta(days=7)
RECENT_SUCCESSES = 10

_RECENT = f"""SELECT started_at, finished_at FROM scheduling_run
    WHERE job_id = %s AND state = 'succeeded' AND role <> 'resident' AND NOT misdated
    ORDER BY id DESC LIMIT {RECENT_SUCCESSES}"""


@dataclass(frozen=True)
class Stats:
    """Of the attempts that ended in a period. Durations are those of its successes, in seconds."""

    job: str
    owner: str | None
    count: int
    failures: int
    median: float | None
    longest: float | None
    #: Each against the period before: the first two as a difference, the median as a share, 0.1 for 10% more.
    count_change: int
    failures_change: int
    median_change: float | None


def of_jobs(user: Viewer, now: datetime, period: timedelta = WEEK, job: Job | None = None) -> Iterator[Stats]:
    """For each job that has run in this period or the one before, by name."""
    if period <= timedelta():
        raise HorologError("The period must be longer than 0.")
    runs = access.runs(user).dated().filter(finished_at__gt=now - 2 * period, finished_at__lte=now)
    runs = (runs.filter(job=job) if job else runs).exclude(role=Role.RESIDENT)
    periods: dict[int, tuple[_Period, _Period]] = defaultdict(lambda: (_Period(), _Period()))
    for job_id, state, began, ended in runs.values_list("job", "state", "started_at", "finished_at").iterator(
        5000
    ):
        if began and ended:
            periods[job_id][ended > now - period].add(state, (ended - began).total_seconds())
    for each in Job.objects.filter(pk__in=sql.among(periods.keys())).select_related("owner").order_by("name"):
        before, last = periods[each.pk]
        change = (
            round(last.median / before.median - 1, 3) if before.median and last.median is not None else None
        )
        yield Stats(
            *(
                each.name,
                each.owner_name,
                last.count,
                last.failures,
                last.median,
                max(last.seconds, default=None),
            ),
            *(last.count - before.count, last.failures - before.failures, change),
        )


def usual_duration(job: Job) -> timedelta | None:
    """The median of the job's last successes, if it has any."""
    lengths = [(ended - began).total_seconds() for began, ended in sql.execute(_RECENT, job.pk) if began]
    return timedelta(seconds=median(lengths)) if lengths else None


class _Period:
    def __init__(self) -> None:
        self.count = self.failures = 0
        self.seconds: list[float] = []

    def add(self, state: str, seconds: float) -> None:
        self.count += 1
        if state in (*FAILURES, *CUT_SHORT):
            self.failures += 1
        elif state == RunState.SUCCEEDED:
            self.seconds.append(round(seconds, 3))

    @property
    def median(self) -> float | None:
        return round(median(self.seconds), 3) if self.seconds else None
