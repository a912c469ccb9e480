"""Horolog's jobs, each with a definition of its own. They are applied once, and the database is copied."""

import json
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from django.db import connection, transaction

from benchmarks import schedules
from benchmarks.bench import Bench, expect, settle
from scheduling import catalog
from scheduling.access.audit import Actor
from scheduling.definitions import Bundle, ClassDefinition, Entry, JobDefinition, LockDefinition, versions
from scheduling.models import Job, Revision
from scheduling.timetables import Timetables

ACTOR = Actor.local("python")
NARROW, SLOTS = "narrow", 2
LOCK = "ledger"
#: No stocked job is due before this.
FIRST_DUE = time.time() + 6 * 3600
LONG_AGO = datetime.now(UTC).replace(microsecond=0) - timedelta(days=30)

Definitions = Mapping[str, Mapping[str, Any]]


def definitions(count: int, **keys: Any) -> Definitions:
    """Jobs with up to 1,000 different schedules over several zones. The title says which one it has."""
    return {
        f"job-{number}": {
            "title": f"Schedule {number % schedules.DIFFERENT}",
            "python": "nothing",
            "params": {"number": number},
            "schedule": schedule.cron,
            "dialect": "cron",
            "timezone": schedule.zone,
            "start_at": LONG_AGO,
            **keys,
        }
        for number, schedule in enumerate(schedules.due_at(FIRST_DUE, count, schedules.DIFFERENT))
    }


def store(jobs: Definitions) -> None:
    entries = [Entry.read(JobDefinition, name, keys) for name, keys in jobs.items()]
    bundle = Bundle(jobs=entries)
    if any(entry.definition.process_class == NARROW for entry in entries):
        bundle.classes.append(Entry.read(ClassDefinition, NARROW, {"max_processes": SLOTS}))
    if any(entry.definition.locks for entry in entries):
        bundle.locks.append(Entry.read(LockDefinition, LOCK, {}))
    catalog.apply(bundle, ACTOR)


@cache
def template(bench: Bench, count: int, /, *, sqlite: bool, **keys: str) -> str:
    """A database with `count` jobs, none of them due, for `Bench.cluster` to copy."""
    bench.say(f"storing {count:,} jobs")
    with bench.cluster(sqlite=sqlite):
        store(definitions(count, **keys))
        expect("stored jobs", Job.objects.count(), count)
        expect("stored definitions", Revision.objects.count(), count)
        settle()
        if sqlite:
            path = str(bench.folder / f"{time.monotonic_ns()}.sqlite3")
            connection.cursor().execute("VACUUM INTO %s", [path])
            return path
        connection.close()
        return bench.postgres.create_database(template=connection.settings_dict["NAME"]).rpartition("/")[2]


def make_due(due: int, kinds: int) -> None:
    """Give the stocked jobs `kinds` different schedules that fall due at `due`.

    Applying 100,000 jobs again for each measurement would take far longer than the measurement, so their
    stored texts are rewritten. `check_due` shows that the rules do yield that instant.
    """
    count = schedules.DIFFERENT
    pairs = zip(schedules.due_at(FIRST_DUE, count, count), schedules.due_at(due, count, kinds), strict=True)
    changes = [
        (f"Schedule {kind}", *map(json.dumps, (old.cron, new.cron, old.zone, new.zone)))
        for kind, (old, new) in enumerate(pairs)
    ]
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("CREATE TEMP TABLE edit (title text, cron text, cron2 text, zone text, zone2 text)")
        cursor.executemany("INSERT INTO edit VALUES (%s, %s, %s, %s, %s)", changes)
        cursor.execute(
            "UPDATE scheduling_revision SET text = replace(replace(text, cron, cron2), edit.zone, zone2) "
            "FROM scheduling_job job JOIN edit ON edit.title = job.title WHERE job.revision_id = digest"
        )
        Job.objects.filter(name__startswith="job-").update(
            next_due_at=datetime.fromtimestamp(due, UTC), due_offset=None
        )
    settle()


def check_due(due: int, kinds: int) -> None:
    texts = Revision.objects.values_list("text", flat=True)
    stored = {(keys["schedule"], keys["timezone"]): keys for keys in map(json.loads, texts)}
    expect("different schedule texts", len({text for text, _ in stored}), kinds)
    timetables, before = Timetables(), datetime.fromtimestamp(due - 600, UTC)
    found = {timetables.of(versions.load(JobDefinition, keys)).next_after(before) for keys in stored.values()}
    expect("the instant that the schedules yield", found, {datetime.fromtimestamp(due, UTC)})
