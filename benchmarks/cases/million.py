"""1,000,000 stored jobs of which none is due, against 100,000: Beat's memory, an edit's delay, and `status`.

SQL makes nine copies of each of the 100,000, which share its definition. Applying takes ten minutes.
"""

import itertools
import time
from collections.abc import Iterator
from functools import partial

import psutil
from django.db import connection

from benchmarks import stock
from benchmarks.bench import Bench, expect, settle, start_horolog
from benchmarks.cases import edits
from benchmarks.report import Row, growth, megabytes, seconds
from scheduling.models import Job
from tests.rig.cluster import Cluster

COPIES = 9
UNITS = {"Beat's memory": megabytes, "an edit, until the first line": seconds, "`status`": seconds}


def run(bench: Bench) -> Iterator[Row]:
    count = bench.size(100_000, least=bench.repeats + 1)
    few, many = (_measure(bench, count, copies) for copies in (0, COPIES))
    for name, unit in UNITS.items():
        work = f"{count * (COPIES + 1):,} jobs, none due: {name}"
        yield growth(work, many[name], f"{count:,} jobs", few[name], 1.3, unit)


def _measure(bench: Bench, count: int, copies: int) -> dict[str, float]:
    with bench.cluster(stock.template(bench, count, sqlite=False)) as cluster:
        _copy_jobs(copies)
        expect("stored jobs", Job.objects.count(), count * (copies + 1))
        start_horolog(cluster, concurrency=2)
        names = (f"job-{number}" for number in itertools.count())
        edits.delay(cluster, next(names), edits.edit)  # the worker is ready once it has run something
        [figures] = bench.medians({f"{count * (copies + 1):,} jobs": partial(_once, cluster, names)}).values()
        return figures


def _once(cluster: Cluster, names: Iterator[str]) -> dict[str, float]:
    delay, began = edits.delay(cluster, next(names), edits.edit), time.perf_counter()
    expect("the exit status of status", cluster.cli("status").returncode, 0)
    status, beat = time.perf_counter() - began, psutil.Process(cluster.processes[0].pid)
    return dict(zip(UNITS, (beat.memory_info().rss, delay, status), strict=True))


def _copy_jobs(copies: int) -> None:
    columns = {
        field.column: f'"{field.column}"' for field in Job._meta.concrete_fields if not field.primary_key
    }
    values = columns | {"name": "name || '-' || copy"}
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO scheduling_job ({', '.join(columns.values())}) "
            f"SELECT {', '.join(values.values())} FROM scheduling_job, generate_series(1, {copies}) copy"
        )
    settle()
