"""Times the main pages with 200 jobs and 2,000 runs, then with 100,000 and 1,000,000. Not part of CI.

pytest tests/admin/scale.py -s [--postgresql]
"""

import time
from datetime import timedelta
from itertools import product

import pytest
from django.db import connection
from django.utils import timezone

from scheduling import catalog
from scheduling.models import Job, Run
from tests.admin.support import Visitor, ended, staff, url

SCHEDULES = ("0 3 * * *", "FREQ=HOURLY; BYMINUTE=15", "every 30m", "30 7,15 * * 1-5")
RUNS_PER_JOB = 10


def copy(model, where, source, **columns):
    """Insert copies of a row, with some columns replaced: the ORM would take minutes."""
    names = [field.column for field in model._meta.concrete_fields if not field.primary_key]
    values = ", ".join(columns.get(name, f'original."{name}"') for name in names)
    table, quoted = model._meta.db_table, ", ".join(f'"{name}"' for name in names)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({quoted}) SELECT {values} FROM {table} original, {source} WHERE {where}"
        )


def grow(originals, to, owner_id):
    """One job in 200 is stopped, and one run in 50 failed."""
    last = Job.objects.latest("pk").pk
    numbers = (
        f"(WITH RECURSIVE n(i) AS (SELECT {Job.objects.count() // len(originals)} UNION ALL "
        f"SELECT i + 1 FROM n WHERE i + 1 < {to // len(originals)}) SELECT i FROM n) numbers"
    )
    state = f"CASE WHEN i % 50 = 1 AND original.id = {originals[0].pk} THEN 'stopped' ELSE 'active' END"
    copy(
        Job,
        f"original.id <= {originals[-1].pk}",
        numbers,
        name="original.name || i",
        state=state,
        owner_id=owner_id,
    )
    for round_ in range(RUNS_PER_JOB):
        at = timezone.now() - timedelta(hours=2 * (RUNS_PER_JOB - round_))
        run = ended(originals[0], due_at=at, started_at=at, finished_at=at + timedelta(seconds=30))
        state = f"CASE WHEN (job.id + {round_}) % 50 = 0 THEN 'failed' ELSE 'succeeded' END"
        where = f"original.id = {run.pk} AND job.id > {last}"
        copy(Run, where, "scheduling_job job", job_id="job.id", revision_id="job.revision_id", state=state)
    if connection.vendor == "postgresql":  # as autovacuum would
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE")


def milliseconds(visitor, address):
    """The best of several, which other work on the machine distorts least."""
    times = []
    for _ in range(15):
        began = time.perf_counter()
        visitor.read(address)
        times.append(time.perf_counter() - began)
    return min(times) * 1000


@pytest.mark.timeout(900)
def test_the_main_pages_take_at_most_three_times_as_long(root):
    """For a superuser, and for a user who owns the first 200 jobs."""
    owner = Visitor(staff("owner"))
    originals = [
        catalog.define(f"job{index}-", {"shell": "true", "schedule": text}, owner.actor)
        for index, text in enumerate(SCHEDULES)
    ]
    runs, jobs, job = url("run_changelist"), url("job_changelist"), url("job_change", originals[0])
    visits = list(
        product((root, owner), ("/admin/", jobs, runs, job, f"{runs}?state=failed", f"{runs}?state=live"))
    )
    grow(originals, 200, owner_id=str(owner.user.pk))
    small = [milliseconds(*visit) for visit in visits]
    grow(originals, 100_000, owner_id="NULL")
    large = [milliseconds(*visit) for visit in visits]
    print(f"\n{connection.vendor}: {Job.objects.count():,} jobs, {Run.objects.count():,} runs")
    for (visitor, page), few, many in zip(visits, small, large, strict=True):
        print(f"{visitor.user.username:6} {page:40} {few:6.0f} ms {many:6.0f} ms {many / few:5.1f}x")
    assert all(many <= 3 * few for few, many in zip(small, large, strict=True))
