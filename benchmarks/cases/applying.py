"""`jobs apply` of 10,000 new jobs, against 1,000.

It is timed inside this process, because Python's start-up in both figures would flatter the ratio.
"""

import io
import re
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import tomli_w

from benchmarks import stock, terminal
from benchmarks.bench import Bench, expect
from benchmarks.report import Row, growth
from scheduling.models import Job
from tests.rig.cluster import ROOT, Cluster


def run(bench: Bench) -> Iterator[Row]:
    few, many = bench.size(1000), bench.size(10_000)
    trials = {f"apply, {jobs:,} jobs": partial(_apply, bench, jobs) for jobs in (few, many)}
    small, large = bench.medians(trials).values()
    yield growth(f"`jobs apply` of {many:,} jobs", large, f"{few:,} jobs", small, 12)
    shown = bool(re.search(rb"\d+%", _on_a_terminal(bench, few)))
    yield Row("`jobs apply` on a terminal", "progress" if shown else "silent", target="progress", holds=shown)


def _job_file(cluster: Cluster, jobs: int) -> Path:
    (path := cluster.folder / "jobs.toml").write_text(tomli_w.dumps({"jobs": stock.definitions(jobs)}))
    return path


def _apply(bench: Bench, jobs: int) -> float:
    with bench.cluster() as cluster:
        path, began = _job_file(cluster, jobs), time.perf_counter()
        with redirect_stderr(io.StringIO()):  # warnings about schedules that meet a clock change
            cluster.call("jobs", "apply", path)
        taken = time.perf_counter() - began
        expect("stored jobs", Job.objects.count(), jobs)
        return taken


def _on_a_terminal(bench: Bench, jobs: int) -> bytes:
    """What the command writes to standard error."""
    with bench.cluster() as cluster:
        command = [sys.executable, ROOT / "manage.py", "jobs", "apply", _job_file(cluster, jobs)]
        written = terminal.shown_by(list(map(str, command)), cluster.environment())
        expect("stored jobs", Job.objects.count(), jobs)
        return written
