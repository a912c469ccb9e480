"""How near a forecast comes to what workers then do, and how its cost grows with the jobs."""

import time
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

import tomli_w
from django.utils import timezone

from benchmarks.bench import PATIENCE, Bench, expect, start_horolog
from benchmarks.report import Row, growth
from scheduling import forecast
from scheduling.models import Job, Run
from tests.rig.waiting import wait_for


def run(bench: Bench) -> Iterator[Row]:
    few, many = bench.size(1000), bench.size(10_000)
    trials = {f"forecast, {jobs:,} jobs": partial(_forecast, bench, jobs) for jobs in (few, many)}
    small, large = bench.medians(trials).values()
    yield growth(f"A day's forecast for {many:,} jobs", large, f"{few:,} jobs", small, 12)
    [error] = bench.medians({"forecast, a real batch": partial(_error, bench)}).values()
    work = "A batch of 20 sleeping jobs under a cap: its real length against the forecast"
    yield Row(work, f"{error:+.1%}", target="within 10%", holds=abs(error) <= 0.1)


def _error(bench: Bench) -> float:
    """Each job but the first four comes after two others. Three may run at once."""
    with bench.cluster() as cluster:
        start_horolog(cluster, 8)
        due = (timezone.now() + timedelta(seconds=3)).replace(microsecond=0)
        seconds = {f"job-{number}": 1 + number * 7 % 11 / 4 for number in range(20)}
        jobs: dict[str, dict[str, object]] = {}
        for number, name in enumerate(seconds):
            before = [f"job-{number - 4}", f"job-{number - 3}"]
            timing = {"after": before} if number >= 4 else {"schedule": "FREQ=DAILY", "start_at": due}
            jobs[name] = {"shell": f"sleep {seconds[name]}", "process_class": "capped", **timing}
        cluster.apply(tomli_w.dumps({"classes": {"capped": {"max_processes": 3}}, "jobs": jobs}))
        Run.objects.bulk_create(_past_success(job, seconds[job.name]) for job in Job.objects.all())
        foreseen = forecast.between(None, due + timedelta(hours=1), None).runs
        real = Run.objects.filter(due_at=due, state="succeeded")
        wait_for(lambda: real.count() == len(jobs), PATIENCE, every=0.5)
        real_end = max(filter(None, real.values_list("finished_at", flat=True)))
        return (real_end - due) / (max(filter(None, (each.ends_at for each in foreseen))) - due) - 1


def _forecast(bench: Bench, count: int) -> float:
    """Each job runs every six hours, and a fifth of them under a cap."""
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
        Run.objects.bulk_create(_past_success(job, 5) for job in Job.objects.all())
        began = time.perf_counter()
        found = forecast.between(None, None, None)
        taken = time.perf_counter() - began
        expect("jobs that start", len({each.job for each in found.runs if each.starts_at}), count)
        return taken


def _past_success(job: Job, seconds: float) -> Run:
    ended = job.created_at
    began = ended - timedelta(seconds=seconds)
    times = {"due_at": began, "started_at": began, "finished_at": ended}
    return Run(job=job, revision_id=job.revision_id, state="succeeded", trigger="person", **times)
