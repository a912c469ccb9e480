"""In a burst, runs are claimed ahead of their slots' processes, and outcomes wait to be committed."""

import signal

import pytest

from scheduling.models import Maintenance
from tests.faults import anatomy, burst
from tests.faults.staging import SETTINGS

JOBS, SLOTS = 400, 8


@pytest.fixture(scope="module")
def cluster(make_cluster):
    with make_cluster("postgresql", env=SETTINGS) as cluster:
        cluster.start_beat().wait_ready()
        yield cluster
        assert not Maintenance.objects.exists(), "a claim that was given back was taken for a restore"


def test_a_worker_that_is_killed_loses_at_most_one_run_for_each_slot(cluster):
    found = burst.suffer(cluster, burst.kill_everything, JOBS, SLOTS)
    assert found.finished_but_lost <= found.states["lost"] <= SLOTS
    assert (found.states["lost"] + found.states["succeeded"], found.done_twice) == (JOBS, 0)


@pytest.mark.parametrize("fault", ["shutdown", "broker", "writer"])
def test_no_run_is_lost_or_doubled_by_a_lesser_fault(cluster, fault):
    def drop_connections(worker):
        with cluster.redis.client() as client:
            client.client_kill_filter(_type="normal", skipme=True)

    faults = {
        "shutdown": lambda worker: anatomy.send([anatomy.main(worker)], signal.SIGTERM),
        "broker": drop_connections,
        "writer": lambda worker: anatomy.send(anatomy.writers(worker), signal.SIGKILL),
    }
    assert burst.suffer(cluster, faults[fault], JOBS, SLOTS) == ({"succeeded": JOBS}, 0, 0)
