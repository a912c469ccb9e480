"""Workers in network namespaces of their own lose their way to one store, or to both."""

from subprocess import CalledProcessError

import pytest

from tests.faults.network import Network
from tests.faults.staging import AGAIN, HELD_SHELL, SETTINGS, Stage
from tests.rig.servers import Postgres, Redis


@pytest.fixture
def network():
    with Network() as network:
        try:
            network.build()
            network.hosts = {name: network.add_host() for name in ("island", "no_postgres", "no_redis")}
        except (FileNotFoundError, CalledProcessError) as error:
            pytest.skip(f"network namespaces cannot be made here: {getattr(error, 'stderr', error)}")
        yield network


@pytest.fixture
def stage(network, make_cluster):
    with (
        Postgres(network.postgres) as postgres,
        Redis(network.redis) as redis,
        make_cluster("postgresql", postgres=postgres, redis=redis, env=SETTINGS) as cluster,
    ):
        cluster.start_beat()
        for name, host in network.hosts.items():
            cluster.start_worker(name, concurrency=1, prefix=host.prefix)
        yield Stage(cluster)


def test_a_worker_cut_off_from_both_stores_ends_its_job_and_one_cut_off_from_one_finishes_it(network, stage):
    hosts = network.hosts
    island, *others = stage.start(**{name: HELD_SHELL | AGAIN | {"process_class": name} for name in hosts})
    stage.cluster.start_worker("island", concurrency=1).wait_ready()

    hosts["no_postgres"].cut(network.postgres)
    hosts["no_redis"].cut(network.redis)
    hosts["island"].cut(network.postgres)
    hosts["island"].cut(network.redis)
    further = stage.replacement(island)
    assert all(map(stage.is_alive, others))
    stage.release(further, *others)
    assert stage.ended(others[1]).state == "succeeded"
    assert not stage.cluster.runs(pk=others[0].pk)[0].finished_at

    for host in hosts.values():
        host.mend()
    assert [stage.ended(run).state for run in (island, further, *others)] == ["lost", *["succeeded"] * 3]
    assert len(stage.cluster.runs()) == 4
