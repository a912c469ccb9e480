"""A day's forecast for 10,000 jobs, against 1,000. Each runs every six hours, a fifth of them under a cap."""

import time
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

import tomli_w

from benchmarks.bench import Bench, expect
from benchmarks.report import Row, growth
from scheduling.engine import forecast
from scheduling.models import Job, Run


def run(bench: Bench) -> Iterator[Row]:
    few, many = bench.size(1000), bench.size(10_000)
    trials = {f"forecast, {jobs:,} jobs": partial(_forecast, bench, jobs) for jobs in (few, many)}
    small, large = bench.medians(trials).values()
    yield growth(f"A day's forecast for {many:,} jobs", large, f"{few:,} jobs", small, 12)


def _forecast(bench: Bench, count: int) -> float:
    jobs = {
        f"job-{number}": {
            "schedule": f"{number % 60} {number // 60 % 6}-23/6 * * *",
            "shell": f"work {number}",
            "process_class": "default" if number % 5 else "capped",
        }
        for number in range(count)
    }
    with bench.cluster() as cluster:
        cluster.apply(tomli_w.dumps({"classes": {"capped": {"max_processes": 2}}, "jobs": jobs}))
        Run.objects.bulk_create(map(_past_success, Job.objects.all()))
        began = time.perf_counter()
        found = forecast.between(None, None, None)
        taken = time.perf_counter() - began
        expect("jobs that start", len({each.job for each in found.runs if each.starts_at}), count)
        return taken


def _past_success(job: Job) -> Run:
    ended = job.created_at
    began = ended - timedelta(seconds=5)
    times = {"due_at": began, "started_at": began, "finished_at": ended}
    return Run(job=job, revision_id=job.revision_id, state="succeeded", trigger="person", **times)
