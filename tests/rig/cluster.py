"""A whole installation: a migrated database, a home, a Redis, and real Beat, worker and web processes.

    def test_a_job_runs(cluster):
        cluster.start_beat()
        cluster.start_worker()
        cluster.apply('[jobs.hello]\\nschedule = "every 1s"\\nshell = "echo hello"')
        run = wait_for(lambda: cluster.runs("hello", state="succeeded"))[0]

Inside `with Cluster() as cluster`, which the fixtures do for you, this process's own ORM, cache and Celery
app use the cluster's database and Redis. So poll with the ORM and use `call`: `cli` starts a process.

Beats and workers start in the background, side by side; `wait_ready` waits for them. Each is a `Process`
that can be signalled, stopped, killed and frozen, as is `cluster.redis`. They work in `cluster.folder`,
which is on their import path along with the checkout. `env` holds their extra variables, and `prefix` is a
command to run them under, such as `ip netns exec NAME`.
"""

import io
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.test import override_settings

from project import home
from tests.rig import forking, templates
from tests.rig.orm import using_database, using_redis
from tests.rig.processes import Process, clean_environment
from tests.rig.servers import LOOPBACK, Redis, free_port
from tests.rig.waiting import wait_for

__all__ = ["DATABASES", "ROOT", "Cluster", "wait_for"]

ROOT = Path(__file__).resolve().parents[2]
DATABASES = ("sqlite", "postgresql")


class Cluster:
    """Uses SQLite unless given a running `Postgres`, and starts a Redis unless given a running one.

    With a running `rabbitmq`, that is the broker.
    `template` is a database's name, or an SQLite file, to copy in place of the empty one.
    Unless `fresh`, its Python programs come from the fork server, as they do in the fixtures' clusters.
    """

    def __init__(self, postgres=None, redis=None, env=None, template=None, rabbitmq=None, fresh=True):
        self.postgres, self.redis, self.env, self.template = (
            postgres,
            redis,
            {"HOROLOG_EMAIL_URL": "dummymail://"} | (env or {}),
            template,
        )
        self.rabbitmq, self.fresh, self.processes = rabbitmq, fresh, []

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="horolog-"))).resolve()
            self.home = self.folder / "home"
            self.home.mkdir(mode=0o700)
            self.redis = self.redis or stack.enter_context(Redis())
            self.database_url = self._copy_template(stack)
            self.env |= {
                "HOROLOG_HOME": str(self.home),
                "HOROLOG_DATABASE_URL": self.database_url,
                **self.redis.settings,
                **({"HOROLOG_BROKER_URL": self.rabbitmq.url} if self.rabbitmq else {}),
            }
            stack.enter_context(mock.patch.dict(os.environ, self.env))
            stack.enter_context(using_database(self.database_url))
            stack.enter_context(using_redis(self.redis.url))
            stack.enter_context(self._own_settings())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start_beat(self, *, env=None, prefix=()):
        return self.start("beat", [*prefix, *_celery("beat")], env=env, ready_text="beat: Starting")

    def start_worker(self, queues=None, concurrency=2, env=None, *, prefix=()):
        """`queues` is a list or comma-separated; without it the worker serves every class."""
        name = f"worker{len(self.processes) + 1}@%h"
        flags = [f"--concurrency={concurrency}", f"--hostname={name}", "--without-mingle"]  # saves a second
        if queues:
            flags.append(f"--queues={queues if isinstance(queues, str) else ','.join(queues)}")
        temporary = Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        env = {"TMPDIR": str(temporary), **(env or {})}
        worker = self.start("worker", [*prefix, *_celery("worker"), *flags], env=env, ready_text=" ready.")
        worker.temporary_folder = temporary
        return worker

    def start_web(self, *, env=None):
        """Returns once it listens; the address is the process's `url`."""
        address = f"{LOOPBACK}:{free_port()}"
        command = [sys.executable, "-m", "gunicorn", "--config=python:project.gunicorn", f"--bind={address}"]
        env = {"HOROLOG_URL": f"http://{address}", **(env or {})}
        web = self.start("web", [*command, "--log-level=info"], env=env, ready_text="Listening at")
        web.url = f"http://{address}"
        return web.wait_ready()

    def start(self, name, command, *, env=None, ready_text=""):
        """Start any program with the cluster's settings."""
        log = self.folder / f"{name}{len(self.processes) + 1}.log"
        env = self.environment(env)
        process = Process(command, log, env=env, cwd=self.folder, ready_text=ready_text, fresh=self.fresh)
        self.processes.append(self._stack.enter_context(process))
        return process

    def wait_ready(self):
        for process in self.processes:
            process.wait_ready()

    def environment(self, extra=None):
        import_path = os.pathsep.join([str(ROOT), str(self.folder)])
        python = {"PYTHONPATH": import_path, "PYTHONUNBUFFERED": "1"}
        return clean_environment() | python | self.env | (extra or {})

    def cli(self, *args, env=None):
        """Run manage.py as a process, and return it with `returncode`, `stdout` and `stderr`."""
        command = [sys.executable, ROOT / "manage.py", *map(str, args)]
        return forking.run(command, env=self.environment(env), cwd=self.folder, fresh=self.fresh)

    def call(self, *args):
        """Run a command in this process and return its output. It fails by raising `CommandError`."""
        output = io.StringIO()
        call_command(*map(str, args), stdout=output)
        return output.getvalue()

    def apply(self, toml_text, *flags):
        path = self.folder / "jobs.toml"
        path.write_text(toml_text)
        return self.call("jobs", "apply", path, *flags)

    def jobs(self):
        """The jobs by name, freshly read."""
        return {job.name: job for job in apps.get_model("scheduling.Job").objects.all()}

    def runs(self, job=None, **filters):
        """The runs of the named job or of all, oldest first, freshly read: `runs("a", state="failed")`."""
        if job:
            filters["job__name"] = job
        return list(apps.get_model("scheduling.Run").objects.filter(**filters).order_by("pk"))

    @property
    def database_name(self):
        return self.database_url.rpartition("/")[2]

    @contextmanager
    def refusing_connections(self):
        """PostgreSQL keeps the sessions that it has on this database, and admits no other."""
        with self.postgres.connect() as connection:
            connection.execute(f"ALTER DATABASE {self.database_name} ALLOW_CONNECTIONS false")
            try:
                yield
            finally:
                connection.execute(f"ALTER DATABASE {self.database_name} ALLOW_CONNECTIONS true")

    @contextmanager
    def holding_job(self, name):
        """An update of the job's row that is left uncommitted, as in a forgotten psql."""
        with self.postgres.connect(self.database_name) as connection, connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            connection.execute("UPDATE scheduling_job SET name = name WHERE name = %s", [name])
            yield connection.info.backend_pid

    def _own_settings(self):
        already_read = {name: value for name, value in self.env.items() if hasattr(settings, name)}
        web_key = home.secret(self.home / "secret-key")  # so that a session made here is valid there
        return override_settings(**already_read | {"HOROLOG_HOME": self.home, "SECRET_KEY": web_key})

    def _copy_template(self, stack):
        if not self.postgres:
            template = self.template or templates.sqlite()
            return f"sqlite:///{shutil.copy(template, self.home / 'horolog.sqlite3')}"
        url = self.postgres.create_database(template=self.template or templates.postgresql(self.postgres))
        stack.callback(self._drop_database, url)
        return url

    def _drop_database(self, url):
        if self.postgres.alive:
            self.postgres.thaw()
            self.postgres.drop_database(url)


def _celery(command):
    # Django's checks take a fifth of the start, and Horolog's own are run anyway.
    return [sys.executable, "-m", "celery", "-A", "project", "--skip-checks", command, "--loglevel=INFO"]
