"""How long large previews take, and how long they keep another writer waiting on SQLite."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import timedelta
from functools import partial

from django.db import connection
from django.utils import timezone

from benchmarks.bench import Bench
from benchmarks.report import Row, under

KEYS = '{ shell = "true", schedule = "0 * * * *", start_at = 2020-01-01 }'


def run(bench: Bench) -> Iterator[Row]:
    [found] = bench.medians({"previews": partial(_trial, bench, bench.size(10_000))}).values()
    for work, taken in found.items():
        yield under(work, taken, 1 if "waits" in work else 10)


def _trial(bench: Bench, count: int) -> dict[str, float]:
    with bench.cluster(sqlite=True) as cluster:
        (file := cluster.folder / "many.toml").write_text(
            "\n".join(f"jobs.job-{n} = {KEYS}" for n in range(count))
        )
        cluster.apply(f"jobs.hourly = {KEYS}")
        span = [(timezone.now() - timedelta(hours=hours)).isoformat() for hours in (count, 1)]
        commands = {
            "Previewing a pause": ("pause", "hourly"),
            f"Previewing a backfill of {count:,}": ("backfill", "hourly", "--from", span[0], "--to", span[1]),
            f"Previewing a file of {count:,} new jobs": ("apply", str(file)),
        }
        found = {}
        for work, arguments in commands.items():
            taken, waited = _beside_a_writer(partial(cluster.call, "jobs", *arguments, "--dry-run"))
            found |= {work: taken, f"{work}: a writer waits": waited}
        return found


def _beside_a_writer(work: Callable[[], object]) -> tuple[float, float]:
    waits, is_done, path = [0.0], threading.Event(), connection.settings_dict["NAME"]

    def write() -> None:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as other:
            while not is_done.wait(0.01):
                began = time.monotonic()
                other.execute("BEGIN IMMEDIATE")
                waits.append(time.monotonic() - began)
                other.execute("ROLLBACK")

    (writer := threading.Thread(target=write)).start()
    began = time.monotonic()
    try:
        work()
        taken = time.monotonic() - began
    finally:
        is_done.set()
        writer.join()
    return taken, max(waits)
