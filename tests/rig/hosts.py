"""Another Django project, `shop`, that has added the two apps. It imports them from the built wheel."""

import functools
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
from contextlib import ExitStack
from pathlib import Path
from zipfile import ZipFile

from tests.rig import forking, templates
from tests.rig.cluster import ROOT
from tests.rig.processes import Process, clean_environment

FILES = {
    "shop/__init__.py": "from shop.celery import app",
    "shop/celery.py": """
        from celery import Celery

        app = Celery("shop")
        app.config_from_object("django.conf:settings", namespace="CELERY")
        app.autodiscover_tasks()
    """,
    "shop/tasks.py": """
        from celery import shared_task

        @shared_task(bind=True)
        def note(self, name):
            with open("notes", "a") as notes:
                print(name, self.request.hostname, file=notes)
    """,
}
SETTINGS = """
SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "shop", "scheduling", "workers"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
CELERY_BEAT_SCHEDULER = "workers.beat.Scheduler"
"""
PRELUDE = """
import django
django.setup()
from django.core.management import call_command
import scheduling
from scheduling.models import *
"""

_temporary = []


@functools.cache
def installed_wheel():
    _temporary.append(folder := tempfile.TemporaryDirectory(prefix="horolog-wheel-"))
    uv = ROOT / ".uv/bin/uv" if (ROOT / ".uv/bin/uv").exists() else shutil.which("uv")
    subprocess.run([uv, "build", "--quiet", "--wheel", "--out-dir", folder.name, ROOT], check=True)
    with ZipFile(next(Path(folder.name).glob("*.whl"))) as wheel:
        wheel.extractall(folder.name)
    return folder.name


def postgresql(url, **more):
    """The lines of settings for this database."""
    address, _, name = url.removeprefix("postgresql://postgres@").partition("/")
    host, port = address.split(":")
    config = {
        "ENGINE": "django.db.backends.postgresql",
        "USER": "postgres",
        "HOST": host,
        "PORT": port,
        "NAME": name,
    }
    return f"DATABASES = {{'default': {config | more}}}\n"


class Host(ExitStack):
    def __init__(self, folder, settings="", files=None, *, fresh=False):
        """Unless `fresh`, its programs come from the fork server."""
        super().__init__()
        self.folder, self.fresh = folder, fresh
        own = {"shop/settings.py": SETTINGS + textwrap.dedent(settings)}
        for name, text in (FILES | own | (files or {})).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(text))
        # With -S, the checkout's entry in the environment is not read.
        path = ":".join([str(folder), installed_wheel(), sysconfig.get_path("purelib")])
        self.env = clean_environment() | {"DJANGO_SETTINGS_MODULE": "shop.settings", "PYTHONPATH": path}

    def copy_database(self):
        """Take a migrated SQLite file, where migrating is not what the test is about. Needs `unblocked`."""
        shutil.copy(templates.sqlite(), self.folder / "shop.sqlite3")

    def run(self, *arguments):
        """Run Python in the project, and return the ended process. `stdout` has both of its streams."""
        command = [sys.executable, "-S", *arguments]
        return forking.run(command, env=self.env, cwd=self.folder, fresh=self.fresh, merged=True)

    def execute(self, code):
        """Run this code after Django has been set up, and return what it printed."""
        done = self.run("-c", PRELUDE + textwrap.dedent(code))
        assert done.returncode == 0, done.stdout
        return done.stdout

    def start_beat(self):
        return self._start("beat", "beat: Starting", "beat")

    def start_worker(self, name="worker", *flags):
        return self._start(
            name,
            " ready.",
            "worker",
            f"--hostname={name}@shop",
            "--concurrency=2",
            "--without-mingle",
            *flags,
        )

    def notes(self):
        """What the task `note` was given, each with the name of its worker."""
        lines = (self.folder / "notes").read_text().splitlines() if (self.folder / "notes").exists() else []
        return [tuple(line.removesuffix("@shop").split()) for line in lines]

    def _start(self, name, ready_text, *arguments):
        command = [sys.executable, "-S", "-m", "celery", "-A", "shop", *arguments, "--loglevel=INFO"]
        log = self.folder / f"{name}.log"
        process = Process(
            command, log, env=self.env, cwd=self.folder, ready_text=ready_text, fresh=self.fresh
        )
        return self.enter_context(process)
