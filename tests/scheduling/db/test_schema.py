"""Every program refuses a database that is older or newer than itself."""

import sys

import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from tests.rig.servers import LOOPBACK, free_port


def make_newer():
    MigrationRecorder(connection).record_applied("scheduling", "9999_later")
    return "Upgrade this program"


def make_older():
    MigrationRecorder.Migration.objects.filter(app="scheduling").latest("name").delete()
    return "migrate`"


@pytest.mark.parametrize("spoil", [make_newer, make_older])
def test_beat_a_worker_the_web_server_and_the_commands_end_and_say_what_to_do(sqlite_cluster, spoil):
    advice = spoil()
    web = [
        sys.executable,
        "-m",
        "gunicorn",
        "-c",
        "python:project.gunicorn",
        f"--bind={LOOPBACK}:{free_port()}",
    ]
    for process in [
        sqlite_cluster.start_beat(),
        sqlite_cluster.start_worker(),
        sqlite_cluster.start("web", web),
    ]:
        assert process.wait() != 0
        assert advice in process.output()
    command = sqlite_cluster.cli("jobs", "list")
    assert (command.returncode, advice in command.stderr, command.stderr.count("\n")) == (1, True, 1)


def test_up_leaves_a_newer_database_alone(sqlite_cluster):
    advice = make_newer()
    up = sqlite_cluster.cli("up", "--port", free_port(), "--flower-port", free_port())
    assert (up.returncode, advice in up.stderr) == (1, True)


def test_no_index_is_kept_for_patterns(pg_cluster):
    with connection.cursor() as cursor:
        cursor.execute("SELECT indexdef FROM pg_indexes WHERE tablename LIKE 'scheduling%'")
        indexes = [text for (text,) in cursor.fetchall()]
    assert indexes
    assert [text for text in indexes if "_pattern_ops" in text] == []
