"""Ended runs, and runs that wait, written by SQL."""

from datetime import datetime

from django.db import connection
from django.utils import timezone

from benchmarks.bench import expect
from scheduling.models import Job, Reason, Run, RunState, Trigger

#: Of 200 runs; the rest succeeded.
MIX = (
    *[(RunState.FAILED, Reason.EXCEPTION)] * 4,
    *[(RunState.SKIPPED, Reason.MAX_INSTANCES)] * 5,
    (RunState.TIMED_OUT, Reason.TIMEOUT),
    (RunState.MISSED, Reason.OUTAGE),
    (RunState.CANCELLED, Reason.PERSON),
)


def add(jobs: int, runs: int) -> None:
    """Five days of copies of one run, oldest first, with the first `jobs` jobs taking turns."""
    job, now = Job.objects.earliest("pk"), timezone.now()
    times = {"due_at": now, "started_at": now, "finished_at": now}
    Run.objects.create(
        job=job, revision_id=job.revision_id, trigger=Trigger.SCHEDULE, state=RunState.SUCCEEDED, **times
    )
    due = f"original.due_at - interval '1 minute' - interval '5 days' * (1 - n / {runs}.0)"
    ran = "coalesce(mix.state, '') NOT IN ('skipped', 'missed')"
    columns = _copied()
    columns |= {
        "job_id": "job.id",
        "revision_id": "job.revision_id",
        "state": "coalesce(mix.state, original.state)",
        "reason": "coalesce(mix.reason, '')",
        "due_at": due,
        "started_at": f"CASE WHEN {ran} THEN {due} + interval '0.05 s' END",
        "finished_at": f"{due} + interval '1 s' * (1 + mod(n, 30))",
    }
    with connection.cursor() as cursor:
        cursor.execute(
            f"""INSERT INTO scheduling_run ({", ".join(f'"{name}"' for name in columns)})
            SELECT {", ".join(columns.values())} FROM scheduling_run original
            CROSS JOIN generate_series(1, {runs - 1}) n
            JOIN scheduling_job job ON job.id = original.job_id + mod(n, {jobs})
            LEFT JOIN unnest(%s::text[], %s::text[]) WITH ORDINALITY mix (state, reason, place)
                ON place = 1 + mod(abs(hashint4(n)::bigint), 200)
            ORDER BY n""",
            [[str(value) for value in column] for column in zip(*MIX, strict=True)],
        )
    expect("runs", Run.objects.count(), runs)


def add_gaps() -> None:
    """A gap for each run that went wrong, and an open one for the last run of each stopped job."""
    with connection.cursor() as cursor:
        cursor.execute(
            """UPDATE scheduling_run SET state = 'failed' WHERE id IN (
                SELECT max(run.id) FROM scheduling_run run JOIN scheduling_job job ON job.id = run.job_id
                WHERE job.state = 'stopped' GROUP BY job.id
            ) RETURNING id"""
        )
        cursor.execute(
            """INSERT INTO scheduling_gap (
                job_id, run_id, piece, is_request, due_at, last_due_at, covers, since,
                note, tolerated, told, state
            ) SELECT job_id, id, 0, false, due_at, due_at, 1, due_at, '', false, true,
                CASE WHEN id = ANY(%s) THEN 'open' ELSE 'made_up' END
            FROM scheduling_run WHERE state NOT IN ('succeeded', 'cancelled')""",
            [[run_id for (run_id,) in cursor.fetchall()]],
        )


def add_due_times(records: list[tuple[str, datetime, datetime | None, int]]) -> None:
    """Give each job the records with its title: a due time, and for a span its last one and their number.

    The spans were missed, and one in 50 of the other runs has failed. It works on both databases.
    """
    job, now, stored = Job.objects.earliest("pk"), timezone.now(), connection.ops.adapt_datetimefield_value
    original = Run.objects.create(job=job, revision_id=job.revision_id, due_at=now, state=RunState.PENDING)
    columns = _copied() | dict.fromkeys(("due_at", "started_at", "finished_at"), "times.due")
    columns |= {
        "job_id": "job.id",
        "revision_id": "job.revision_id",
        "trigger": "'schedule'",
        "origin": "'schedule'",
        "last_due_at": "times.last_due",
        "covers": "times.covers",
        "role": "CASE WHEN times.covers > 1 THEN 'span' ELSE 'attempt' END",
    }
    for name, values in (
        ("state", ("missed", "failed", "succeeded")),
        ("reason", ("outage", "exception", "")),
    ):
        case = "CASE WHEN times.covers > 1 THEN '{}' WHEN (n + 7 * job.id) % 50 = 0 THEN '{}' ELSE '{}' END"
        columns[name] = case.format(*values)
    with connection.cursor() as cursor:
        cursor.execute(
            "CREATE TEMP TABLE times (n int, title text, due timestamptz, last_due timestamptz, covers int)"
        )
        cursor.executemany(
            "INSERT INTO times VALUES (%s, %s, %s, %s, %s)",
            [
                (n, title, stored(due), stored(last), count)
                for n, (title, due, last, count) in enumerate(records)
            ],
        )
        cursor.execute(
            f"""INSERT INTO scheduling_run ({", ".join(f'"{name}"' for name in columns)})
            SELECT {", ".join(columns.values())} FROM scheduling_run original, times, scheduling_job job
            WHERE original.id = {original.pk} AND job.title = times.title ORDER BY times.due"""
        )
        cursor.execute(
            """INSERT INTO scheduling_gap (
                job_id, run_id, piece, is_request, due_at, last_due_at, covers, since,
                note, tolerated, told, state
            ) SELECT job_id, id, 0, false, due_at, coalesce(last_due_at, due_at), covers, due_at,
                '', false, true, CASE WHEN job_id % 10 = 0 THEN 'open' ELSE 'made_up' END
            FROM scheduling_run WHERE state IN ('failed', 'missed')"""
        )
    original.delete()


def copy_one_off(run_id: int, count: int) -> None:
    """Make `count` of this waiting run in all, a second apart and each with a key of its own."""
    columns = _copied() | {"key": "'copy-' || n"}
    columns |= {
        name: f"original.{name} + n * interval '1 s'" for name in ("due_at", "not_before", "check_at")
    }
    with connection.cursor() as cursor:
        cursor.execute(
            f"""INSERT INTO scheduling_run ({", ".join(f'"{name}"' for name in columns)})
            SELECT {", ".join(columns.values())} FROM scheduling_run original, generate_series(2, {count}) n
            WHERE original.id = {run_id}"""
        )


def _copied() -> dict[str, str]:
    fields = Run._meta.concrete_fields
    return {field.column: f'original."{field.column}"' for field in fields if not field.primary_key}
