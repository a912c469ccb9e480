"""Migrated databases to copy. Migrating takes seconds, so all of xdist's processes share one of each kind."""

import atexit
import fcntl
import functools
import os
import shutil
import tempfile
from pathlib import Path

from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.rig.orm import using_database

if "RIG_TEMPLATES" not in os.environ:
    os.environ["RIG_TEMPLATES"] = tempfile.mkdtemp(prefix="horolog-templates-")
    atexit.register(shutil.rmtree, os.environ["RIG_TEMPLATES"])
FOLDER = Path(os.environ["RIG_TEMPLATES"])


def sqlite():
    """The path of a migrated file."""
    return _once("template.sqlite3", lambda path: _migrate(f"sqlite:///{path}"))


@functools.cache
def postgresql(server):
    """The name of a database on this server that got the very statements that `migrate` sends."""
    script = _once("template.sql", lambda path: path.write_text(_migrate(server.create_database())))
    name = server.create_database().rpartition("/")[2]
    with server.connect(name) as session:
        session.execute(script.read_text())
    return name


def _once(name, write):
    path, draft = FOLDER / name, FOLDER / f"{os.getpid()}-{name}"
    with (FOLDER / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            write(draft)
            draft.rename(path)
    return path


def _migrate(url):
    """Migrate a database, and return the statements that did it."""
    with using_database(url), CaptureQueriesContext(connection) as queries:
        call_command("migrate", verbosity=0)
        return ";\n".join(query["sql"] for query in queries)
