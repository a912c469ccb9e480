"""Decisions on a real database under a controlled clock, with the test playing Beat and worker."""

from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from scheduling.access.audit import Actor
from scheduling.models import Run
from scheduling.models.outcomes import Outcome
from tests.rig import standing_in
from tests.rig.cluster import DATABASES
from tests.scheduling.support import MONDAY, tick

BEGINNING = datetime(2027, 3, 1, 0, 0, 0, 500_000, UTC)


class Stage:
    """Seconds count from midnight; the clock starts half a second later."""

    actor = Actor("ada", "command")

    def __init__(self, cluster, traveller):
        self._traveller = traveller
        self.apply, self.call, self.runs, self.folder = (
            cluster.apply,
            cluster.call,
            cluster.runs,
            cluster.folder,
        )
        self._jobs = cluster.jobs

    def job(self, name):
        return self._jobs()[name]

    def go(self, moment):
        """Move the clock, to a time or to so many seconds after the beginning."""
        self._traveller.move_to(moment if isinstance(moment, datetime) else self.time(moment))

    def time(self, seconds):
        return BEGINNING.replace(microsecond=0) + timedelta(seconds=seconds)

    def seconds(self, instant):
        return (instant - self.time(0)).total_seconds()

    def tick(self, moment=None):
        if moment is not None:
            self.go(moment)
        tick()

    def claim(self, run):
        return standing_in.claim(Run.objects.get(pk=run.pk))

    def start(self, job=None):
        """Claim every queued run, and return those that started."""
        claims = [self.claim(run) for run in self.runs(job, state="queued")]
        return [claim.run for claim in claims if claim]

    def end(self, run, state="succeeded", **details):
        return standing_in.settle(run, Outcome(state, **details))

    def work(self, job=None, state="succeeded", **details):
        """Start and end the runs that are queued now."""
        started = self.start(job)
        for run in started:
            self.end(run, state, **details)
        return started

    def history(self, job):
        """(second due, state, reason, covers) of each record, by due time."""
        runs = sorted(self.runs(job), key=lambda run: (run.due_at, run.pk))
        return [(self.seconds(run.due_at), run.state, run.reason, run.covers) for run in runs]


def staging(make_cluster, database, redis):
    with (
        make_cluster(database, redis=redis) as cluster,
        time_machine.travel(BEGINNING, tick=False) as traveller,
    ):
        yield Stage(cluster, traveller)


@pytest.fixture(params=DATABASES)
def stage(request, make_cluster, redis_server):
    yield from staging(make_cluster, request.param, redis_server)


@pytest.fixture
def quick_stage(make_cluster, redis_server):
    """On SQLite alone, for what does not depend on the database."""
    yield from staging(make_cluster, "sqlite", redis_server)


@pytest.fixture
def clock(transactional_db):
    with time_machine.travel(MONDAY, tick=False) as traveller:
        yield traveller
