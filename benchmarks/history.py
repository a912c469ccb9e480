"""Five days of ended runs, and runs that wait, written by SQL."""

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
    """Copies of one run, oldest first, with the first `jobs` jobs taking turns."""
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
