import json
import re
from contextlib import contextmanager

import psutil
import pytest

from scheduling import catalog, operations
from scheduling.access.audit import Actor
from scheduling.models import Output
from tests.rig.cluster import DATABASES, wait_for
from tests.workers import jobs

ENV = {"HOROLOG_IMPORTS": jobs.__name__, "HOROLOG_KILL_GRACE_SECONDS": "1"}


@contextmanager
def started(make_cluster, database, *concurrencies):
    with make_cluster(database, env=ENV) as cluster:
        cluster.start_beat()
        for concurrency in concurrencies:
            cluster.start_worker(
                concurrency=concurrency, env={"SHOP_PASSWORD": "kept", "HOROLOG_SECRET_X": "hush"}
            )
        cluster.wait_ready()
        yield cluster


@pytest.fixture
def name(request):
    """A job's name that no other test of the module has."""
    return re.sub(r"\W+", "_", request.node.name)


def ended(run):
    wait_for(lambda: run.refresh_from_db() or run.finished_at)
    return run


def run_once(name, **keys):
    return ended(operations.run_now(catalog.define(name, keys), Actor.local("python")))


def log(run):
    return str(Output.objects.filter(run=run).first() or "")


def is_gone(pid):
    return not psutil.pid_exists(int(pid))


def listed(cluster, *command):
    return json.loads(cluster.call(*command, "--json"))


@pytest.fixture(scope="module", params=DATABASES)
def two_workers(request, make_cluster):
    with started(make_cluster, request.param, 5, 4) as cluster:
        yield cluster
