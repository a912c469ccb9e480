"""A fault that the rig only pretended to inject would make other tests pass for nothing."""

import signal
import sys

import psutil
import pytest
import redis
from django.contrib.auth.models import User
from django.core.cache import cache

from project import celery_app
from tests.rig.processes import Process
from tests.rig.servers import Postgres, Redis
from tests.rig.waiting import wait_for


def test_an_orphan_in_its_own_session_is_found_frozen_and_killed(tmp_path):
    script = "import os, time; os.fork() or (os.setsid(), print('forked', flush=True)); time.sleep(600)"
    with Process([sys.executable, "-c", script], tmp_path / "log", ready_text="forked") as process:
        process.wait_ready().signal(signal.SIGKILL)
        process.wait()
        (orphan,) = process.tree()
        process.freeze()
        wait_for(lambda: orphan.status() == psutil.STATUS_STOPPED)
        process.kill()
        assert not process.tree()


def test_a_frozen_redis_is_silent_and_a_restarted_one_is_empty():
    with Redis() as server:
        server.client().set("key", 1)
        server.freeze()
        with pytest.raises(redis.TimeoutError):
            redis.Redis.from_url(server.url, socket_timeout=0.1).ping()
        server.thaw()
        assert server.client().exists("key")
        assert not server.restart().client().exists("key")


def test_a_killed_postgres_comes_back_with_its_data():
    with Postgres() as server:
        with server.connect() as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7")
        server.kill()
        assert not server.is_ready()
        with server.start().connect() as connection:
            assert connection.execute("TABLE kept").fetchall() == [(7,)]


def test_this_process_shares_the_clusters_database_and_redis(cluster):
    User.objects.create(username="ada")
    cache.set("greeting", "hello")
    celery_app.send_task("anything", queue="probe")

    script = "from django.core.cache import cache; print(User.objects.get(), cache.get('greeting'))"
    assert cluster.cli("shell", "-v0", "-c", script).stdout == "ada hello\n"
    assert cluster.redis.client().llen("probe") == 1
