"""How long a forecast takes, how its cost grows with the jobs, and how near it comes to what workers then do.

The command is timed beyond its start-up: less the time that it takes to refuse a span in the past.
"""

import time
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

import tomli_w
from django.contrib.auth.models import User
from django.utils import timezone

from benchmarks import mixed
from benchmarks.bench import PATIENCE, Bench, expect, start_horolog
from benchmarks.cases.pages import superuser_of
from benchmarks.report import Row, growth, under
from scheduling import forecast
from scheduling.models import Job, Run
from tests.rig.cluster import ROOT, Cluster
from tests.rig.waiting import wait_for

DEMO_SECONDS = {"demo-overrun": 25.02, "demo-orders": 2.02, "demo-stock": 5.02}


def run(bench: Bench) -> Iterator[Row]:
    with bench.cluster(sqlite=True) as cluster:
        cluster.call("jobs", "apply", ROOT / "fixtures/demo.toml")
        Run.objects.bulk_create(
            _past_success(job, DEMO_SECONDS.get(job.name, 0.02)) for job in Job.objects.all()
        )
        yield from _command_and_page(bench, cluster, "the demo", 0.5)
    with bench.cluster(sqlite=True) as cluster:
        mixed.furnish(cluster, count := bench.size(1000, least=100))
        yield from _command_and_page(bench, cluster, f"{count:,} mixed jobs", 2)
    few, many = bench.size(1000), bench.size(10_000)
    trials = {f"forecast, {jobs:,} jobs": partial(_forecast, bench, jobs) for jobs in (few, many)}
    small, large = bench.medians(trials).values()
    yield growth(f"A day's forecast for {many:,} jobs", large, f"{few:,} jobs", small, 12)
    [error] = bench.medians({"forecast, a real batch": partial(_error, bench)}).values()
    work = "A batch of 20 sleeping jobs under a cap: its real length against the forecast"
    yield Row(work, f"{error:+.1%}", target="within 10%", holds=abs(error) <= 0.1)


def _command_and_page(bench: Bench, cluster: Cluster, jobs: str, limit: float) -> Iterator[Row]:
    """With a worker of `up`'s size, runs wait for its room. With the larger one, none has to."""

    def seconds_for(*options: str) -> float:
        began = time.perf_counter()
        done = cluster.cli("forecast", *options)
        expect("whether it prints a line for each job", len(done.stdout.splitlines()) > busy, not options)
        return time.perf_counter() - began

    def command(room: int) -> float:
        mixed.stand_in_for_processes(room)
        return seconds_for() - seconds_for("--to", "2000-01-01")

    def page(room: int) -> float:
        mixed.stand_in_for_processes(room)
        began = time.perf_counter()
        expect("whether it has the runs", "runs of" in web.get("/admin/scheduling/job/forecast/").text, True)
        return time.perf_counter() - began

    busy = Job.objects.filter(next_due_at__lt=timezone.now() + timedelta(hours=6)).count() * 0.9
    User.objects.filter(username="admin").delete()
    with superuser_of(cluster) as web:
        trials = {
            f"The forecast's {trial.__name__} for {jobs}, with a worker of {room:,}": partial(trial, room)
            for room in (8, 1000)
            for trial in (command, page)
        }
        yield from (under(work, taken, limit) for work, taken in bench.medians(trials).items())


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
        expect("jobs that start", sum(job.starting > 0 for job in found.jobs), count)
        return taken


def _past_success(job: Job, seconds: float) -> Run:
    ended = job.created_at
    began = ended - timedelta(seconds=seconds)
    times = {"due_at": began, "started_at": began, "finished_at": ended}
    return Run(job=job, revision_id=job.revision_id, state="succeeded", trigger="person", **times)
