"""The grid for 200 jobs and 31 days, with 1,000,000 runs stored, on PostgreSQL and on SQLite.

The runs are 203 days of 200 daily and 200 hourly jobs in four zones. One in 50 has failed, and left a gap.
In the month that is shown, every job has also missed a weekend. A superuser asks the real web process.
"""

import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from functools import partial
from itertools import takewhile
from statistics import median

import httpx
from django.db import connection, transaction
from django.utils import timezone

from benchmarks import history, stock
from benchmarks.bench import Bench, expect, settle
from benchmarks.cases.pages import REQUESTS, superuser_of
from benchmarks.report import Row, under
from scheduling.models import Gap, Job, Run
from scheduling.timetables import Timetables

ZONES = ("UTC", "Europe/Berlin", "America/New_York", "Asia/Tokyo")
DAYS, SCHEDULES, LIMIT = 203, 8, 0.3


def run(bench: Bench) -> Iterator[Row]:
    count, today = bench.size(200), timezone.localdate()
    past, coming = _long_month(today, -1), _long_month(today, 1)
    for database in ("PostgreSQL", "SQLite"):
        with bench.cluster(sqlite=database == "SQLite") as cluster:
            bench.say(f"storing runs in {database}")
            daily, hourly = stock_up(count, past)
            mixed = [*daily[: count // 2], *hourly[count // 2 :]]
            selections = {
                "daily jobs": (daily, past),
                "jobs, half of them hourly": (mixed, past),
                "hourly jobs": (hourly, past),
                "jobs, half of them hourly, in a coming month": (mixed, coming),
            }
            with superuser_of(cluster) as web:
                trials = {
                    f"Grid of {count:,} {label}, {Run.objects.count():,} runs, {database}": partial(
                        visit, web, *asked
                    )
                    for label, asked in selections.items()
                }
                yield from (under(work, taken, LIMIT) for work, taken in bench.medians(trials).items())


def visit(web: httpx.Client, ids: list[int], month: date) -> float:
    def request() -> float:
        began = time.perf_counter()
        response = web.get(f"/admin/scheduling/job/grid/?month={month:%Y-%m}&jobs={','.join(map(str, ids))}")
        taken = time.perf_counter() - began
        expect("cells with a status", response.text.count("/days/?first="), 31 * len(ids))
        return taken

    return median(request() for _ in range(REQUESTS))


def stock_up(count: int, month: date) -> tuple[list[int], list[int]]:
    """The ids of the daily jobs, and of the hourly ones."""
    now = timezone.now()
    start = now - timedelta(days=DAYS)
    stock.store(
        {
            f"{kind}-{number}": {
                "title": f"{kind} {number % SCHEDULES}",
                "python": "nothing",
                "schedule": f"{number % SCHEDULES} {hours} * * *",
                "timezone": ZONES[number % len(ZONES)],
                "start_at": (start - timedelta(days=1)).date(),
            }
            for kind, hours in (("daily", "4"), ("hourly", "*"))
            for number in range(count)
        }
    )
    Job.objects.update(created_at=start)
    timetables = {job.title: Timetables().of(job.definition) for job in Job.objects.all()}
    outage = datetime(month.year, month.month, 12, 18, tzinfo=now.tzinfo)
    records = []
    for title, timetable in timetables.items():
        times = [due.astimezone(now.tzinfo) for due in takewhile(now.__gt__, timetable.after(start))]
        missed = [due for due in times if outage <= due < outage + timedelta(hours=62)]
        records += [(title, due, None, 1) for due in times if not missed[0] <= due <= missed[-1]]
        records.append((title, missed[0], missed[-1], len(missed)))
    with transaction.atomic():
        history.add_due_times(records)
    expect("whether there are gaps", Gap.objects.count() > count, True)
    settle()
    connection.close()
    ids = Job.objects.order_by("pk").values_list("pk", flat=True)
    return list(ids.filter(name__startswith="daily")), list(ids.filter(name__startswith="hourly"))


def _long_month(today: date, step: int) -> date:
    """The 31st of the nearest other month that has one, in that direction."""
    days = (today + timedelta(days=step * number) for number in range(1, 100))
    return next(day for day in days if day.day == 31 and day.month != today.month)
