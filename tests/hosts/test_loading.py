"""A project's `django.setup()` loads little of Horolog, and the rest is there when it is needed."""

import sys

import pytest

from tests.rig.hosts import Host
from tests.rig.processes import Process
from tests.rig.servers import Redis
from tests.rig.waiting import wait_for

UNNEEDED = {
    "pydantic",
    "redis",
    "psutil",
    "scheduling.engine",
    "scheduling.rules",
    "workers.signals",
    "workers.pool",
}
ADMIN = """
INSTALLED_APPS += ["django.contrib.admin"]
SILENCED_SYSTEM_CHECKS = [f"admin.E{number}" for number in range(400, 420)]  # no middleware, no templates
"""


@pytest.fixture
def host(tmp_path, unblocked):
    with Redis() as redis, Host(tmp_path, f"CELERY_BROKER_URL = {redis.url!r}\n{ADMIN}", fresh=True) as host:
        host.copy_database()
        yield host


def test_a_run_that_a_thread_asks_for_reaches_a_worker_that_starts_after_the_setup(host):
    """There is no Beat to send the run again."""
    loaded = host.execute("""
        import sys, threading
        print(*sys.modules)

        def ask():
            scheduling.catalog.define("a", {"python": "shop.tasks.note", "args": ["asked"]})
            scheduling.run("a")

        threading.Thread(target=ask).start()
    """).split()
    assert "scheduling.models" in loaded
    assert not UNNEEDED.intersection(loaded)

    arguments = ["worker", "--hostname=late@shop", "--concurrency=1", "--without-mingle"]
    code = f"import django, shop; django.setup(); shop.app.worker_main({arguments})"
    with Process([sys.executable, "-S", "-c", code], host.folder / "late.log", env=host.env, cwd=host.folder):
        wait_for(lambda: host.notes() == [("asked", "late")])
