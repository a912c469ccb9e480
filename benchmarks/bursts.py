"""One burst of one scheduler: from the due instant until the last message is in the broker.

The scheduler is running and idle before that instant, there is no worker, and the queue's length is watched
from outside. Each job has its own message, and none may come early or twice.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from django_celery_beat.models import CrontabSchedule, PeriodicTask

from benchmarks import peers, schedules, stock
from benchmarks.bench import (
    PATIENCE,
    QUEUE,
    Bench,
    celery,
    expect,
    settle,
    sleep_until,
    start_beat,
    wait_for_node,
)
from scheduling.models import Node, Run, RunState
from tests.rig.cluster import Cluster
from tests.rig.waiting import wait_for

QUIET_SECONDS = 1
HOROLOG, ON_SQLITE = "Horolog", "Horolog on SQLite"
REDBEAT, APSCHEDULER, DATABASE_BEAT = "RedBeat", "APScheduler", "django-celery-beat"

_leads: dict[str, float] = {}


class Burst(NamedTuple):
    scheduler: str
    jobs: int
    kinds: int

    @property
    def work(self) -> str:
        texts = "one schedule" if self.kinds == 1 else f"{self.kinds:,} schedules"
        return f"{self.jobs:,} jobs due at once, {texts}"

    @property
    def label(self) -> str:
        return f"{self.scheduler}, {self.work}"


def shapes(scheduler: str, jobs: int) -> list[Burst]:
    return [Burst(scheduler, jobs, 1), Burst(scheduler, jobs, min(jobs, schedules.DIFFERENT))]


def measure(bench: Bench, bursts: list[Burst]) -> dict[Burst, float]:
    medians = bench.medians({burst.label: partial(_time, bench, burst) for burst in bursts})
    return {burst: medians[burst.label] for burst in bursts}


def _time(bench: Bench, burst: Burst) -> float:
    """The instant is chosen before the jobs are stored. If storing them takes longer, it begins again."""
    stage, sqlite = STAGES[burst.scheduler], burst.scheduler == ON_SQLITE
    template = stock.template(bench, burst.jobs, sqlite=sqlite) if stage.prepare is _horolog else None
    while True:
        with bench.cluster(template, sqlite) as cluster:
            began, lead = time.time(), _leads.get(burst.label, 5 + burst.jobs * stage.lead)
            due = math.ceil((began + lead) / stage.step) * stage.step
            stage.prepare(cluster, burst, due)
            _leads[burst.label] = (time.time() - began) * 1.25 + 2 * QUIET_SECONDS
            if time.time() < due - QUIET_SECONDS:
                taken = _watch(cluster, burst.jobs, due)
                if template:
                    _check_runs(burst, due)
                return taken


def _watch(cluster: Cluster, jobs: int, due: int) -> float:
    with cluster.redis.client() as broker:
        sleep_until(due - QUIET_SECONDS / 2)
        expect("messages before the due time", broker.llen(QUEUE), 0)
        sleep_until(due)
        scheduler = cluster.processes[-1]
        wait_for(
            lambda: broker.llen(QUEUE) >= jobs or not scheduler.alive,
            PATIENCE,
            what="the last message",
            every=0.005,
        )
        taken = time.time() - due
        time.sleep(QUIET_SECONDS / 2)
        bodies = [json.loads(message)["body"] for message in broker.lrange(QUEUE, 0, -1)]
    expect("messages, and different ones", (len(bodies), len(set(bodies))), (jobs, jobs))
    return taken


def _check_runs(burst: Burst, due: int) -> None:
    queued = Run.objects.filter(state=RunState.QUEUED, due_at=datetime.fromtimestamp(due, UTC))
    expect("runs, and queued ones", (Run.objects.count(), queued.count()), (burst.jobs, burst.jobs))
    stock.check_due(due, burst.kinds)


def _horolog(cluster: Cluster, burst: Burst, due: int) -> None:
    start_beat(cluster)
    stock.make_due(due, burst.kinds)
    wait_for_node(Node.Role.BEAT)


def _redbeat(cluster: Cluster, burst: Burst, due: int) -> None:
    """Its crontabs have neither seconds nor a zone. Its clock is set ahead, to make `due` a full minute."""
    ahead = -due % 60
    env = {peers.CLOCK_AHEAD: str(ahead)}
    _load(cluster, "redbeat", schedules.due_at(due + ahead, burst.jobs, burst.kinds, ("UTC",)), env)
    _start_beat(cluster, env, "--scheduler=redbeat.RedBeatScheduler", "--max-interval=1")


def _apscheduler(cluster: Cluster, burst: Burst, due: int) -> None:
    _load(cluster, "apscheduler", schedules.due_at(due, burst.jobs, burst.kinds))
    settle()
    command = [sys.executable, "-m", "benchmarks.peers.for_apscheduler"]
    cluster.start("apscheduler", command, ready_text=peers.READY).wait_ready()


def _database_beat(cluster: Cluster, burst: Burst, due: int) -> None:
    wanted = schedules.due_at(due, burst.jobs, burst.kinds)
    crontabs = {one: CrontabSchedule(minute=one.minute, hour=one.hours, timezone=one.zone) for one in wanted}
    CrontabSchedule.objects.bulk_create(crontabs.values())
    PeriodicTask.objects.bulk_create(
        PeriodicTask(name=f"job-{number}", task=peers.TASK, args=f"[{number}]", crontab=crontabs[schedule])
        for number, schedule in enumerate(wanted)
    )
    settle()
    _start_beat(cluster, peers.WITH_DJANGO, "--scheduler=django_celery_beat.schedulers:DatabaseScheduler")


def _load(cluster: Cluster, peer: str, wanted: list[schedules.Schedule], env: dict | None = None) -> None:
    (path := cluster.folder / "schedules.json").write_text(json.dumps(wanted))
    loader = cluster.start("load", [sys.executable, "-m", f"benchmarks.peers.for_{peer}", path], env=env)
    expect(f"the exit status of loading {peer}", loader.wait(PATIENCE), 0)


def _start_beat(cluster: Cluster, env: dict[str, str], *flags: str) -> None:
    cluster.start("beat", celery(peers.APP, "beat", *flags), env=env, ready_text=peers.READY).wait_ready()


class Stage(NamedTuple):
    """`lead` is a first guess at the seconds that `prepare` takes per job; `step` is the finest due time."""

    prepare: Callable[[Cluster, Burst, int], None]
    lead: float
    step: int = 1


STAGES = {
    HOROLOG: Stage(_horolog, 0.00012),
    ON_SQLITE: Stage(_horolog, 0.00012),
    REDBEAT: Stage(_redbeat, 0.0007),
    APSCHEDULER: Stage(_apscheduler, 0.0004),
    DATABASE_BEAT: Stage(_database_beat, 0.003, step=60),
}
