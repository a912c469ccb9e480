"""The main pages, `status` and `jobs gaps`, with 100,000 jobs and 1,000,000 runs, against 200 and 2,000.

A superuser's session asks the real web process. The runs cover five days, and one job in 200 is stopped
with an open gap. Each other run that went wrong has a gap that was made up for.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median

import httpx
from django.contrib.auth.models import User
from django.db.models import F
from django.test import Client
from django.utils import timezone

from benchmarks import history, stock
from benchmarks.bench import Bench, expect, settle
from benchmarks.report import Row, growth
from scheduling.models import Incident, Job, JobState, RunState
from tests.rig.cluster import Cluster

PAGES = {
    "First page": "/admin/",
    "Gap list": "/admin/scheduling/gap/",
    "Job list": "/admin/scheduling/job/",
    "Run list": "/admin/scheduling/run/",
}
RUNS_PER_JOB, REQUESTS = 10, 9


def run(bench: Bench) -> Iterator[Row]:
    few, many = bench.size(200), bench.size(100_000)
    with visitor(bench, few) as small, visitor(bench, many) as large:
        trials = {
            f"pages, {jobs:,} jobs": partial(visit, *web) for jobs, web in ((few, small), (many, large))
        }
        before, after = bench.medians(trials).values()
    for page in after:
        work = f"{page}, {many:,} jobs and {many * RUNS_PER_JOB:,} runs"
        yield growth(work, after[page], f"{few:,} and {few * RUNS_PER_JOB:,}", before[page], 3)


@contextmanager
def visitor(bench: Bench, jobs: int) -> Iterator[tuple[httpx.Client, Cluster]]:
    with bench.cluster(stock.template(bench, jobs, sqlite=False)) as cluster:
        bench.say(f"storing {jobs * RUNS_PER_JOB:,} runs")
        _add_history(jobs)
        with superuser_of(cluster) as web:
            visit(web, cluster)  # loads the templates, and opens the threads' connections
            yield web, cluster


def superuser_of(cluster: Cluster) -> httpx.Client:
    """Start the web process, and log in."""
    return logged_in(User.objects.create_superuser("admin"), cluster.start_web().url)


def logged_in(user: User, url: str) -> httpx.Client:
    browser = Client()
    browser.force_login(user, "django.contrib.auth.backends.ModelBackend")
    cookies = {name: cookie.value for name, cookie in browser.cookies.items()}
    return httpx.Client(base_url=url, cookies=cookies, timeout=60, trust_env=False)


def visit(web: httpx.Client, cluster: Cluster, job: str = "") -> dict[str, float]:
    def request(path: str) -> float:
        began = time.perf_counter()
        response = web.get(path)
        taken = time.perf_counter() - began
        expect(
            f"{path}: the status, and whether it names a job",
            (response.status_code, "job-" in response.text),
            (200, True),
        )
        return taken

    began = time.perf_counter()
    status = cluster.cli("status")
    taken = {"`status`": time.perf_counter() - began}
    expect(
        "the exit of status, and whether it names a job",
        (status.returncode, "job-" in status.stdout),
        (1, True),
    )
    began = time.perf_counter()
    gaps = cluster.cli("jobs", "gaps")
    taken["`jobs gaps`"] = time.perf_counter() - began
    expect("whether jobs gaps names a job", "job-" in gaps.stdout, True)
    own = {"The job's page": f"/admin/scheduling/job/{Job.objects.get(name=job).pk}/change/"} if job else {}
    return {
        page: median(request(path) for _ in range(REQUESTS)) for page, path in (PAGES | own).items()
    } | taken


def _add_history(jobs: int) -> None:
    history.add(jobs, jobs * RUNS_PER_JOB)
    Job.objects.update(last_outcome=RunState.SUCCEEDED, last_success_at=timezone.now())
    stopped = Job.objects.alias(rest=F("pk") % 200).filter(rest=1)
    stopped.update(state=JobState.STOPPED, reason="A run failed.", last_outcome=RunState.FAILED, failures=1)
    Incident.objects.bulk_create(
        Incident(kind="stopped", key=f"job:{job.pk}", job=job, message=job.reason, opened_at=timezone.now())
        for job in stopped
    )
    history.add_gaps()
    settle()
