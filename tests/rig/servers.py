"""Throwaway Redis, PostgreSQL and MariaDB servers, each on a free port with its data in a temporary folder.

    with Postgres() as postgres, Redis() as redis:
        url = postgres.create_database()
        redis.client().flushall()
        postgres.kill()
        postgres.start()

A server is a `Process`: it can stop, kill, freeze, thaw and restart, and keeps its port and data meanwhile.
`start` returns once it answers. `host` is the address to listen on, and `options` are the server's own
settings: `Redis(options={"appendonly": "yes"})`, `Postgres(options={"fsync": "on"})`.
"""

import collections
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import pymysql
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.rig.processes import Process

LOOPBACK = "127.0.0.1"
_reservations = collections.deque()


def free_port(host=LOOPBACK):
    """A TCP port that nobody takes before its server starts, or while that is down.

    It lies below the range that outgoing connections draw from, and parallel test runs keep off it because
    this process holds the UDP port of the same number.
    """
    if len(_reservations) > 100:
        _reservations.popleft().close()
    for port in random.SystemRandom().sample(range(10_000, 32_000), 100):
        with suppress(OSError), socket.socket() as probe, ExitStack() as on_failure:
            reservation = on_failure.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            reservation.bind((LOOPBACK, port))
            probe.bind((host, port))
            on_failure.pop_all()
            _reservations.append(reservation)
            return port
    raise OSError(f"no free port on {host}")


def find_program(*names):
    """Look on PATH, then where Debian and Homebrew keep servers."""
    patterns = (
        "usr/lib/postgresql/*/bin",
        "opt/homebrew/opt/postgresql*/bin",
        "usr/local/opt/postgresql*/bin",
    )
    elsewhere = [str(path) for pattern in patterns for path in sorted(Path("/").glob(pattern), reverse=True)]
    search_path = os.pathsep.join([os.environ["PATH"], *elsewhere, "/usr/sbin"])
    for name in names:
        if found := shutil.which(name, path=search_path):
            return found
    raise FileNotFoundError(f"{names[0]} is not installed; run bin/setup --tests")


class Server(Process):
    needs_plain_user = True

    def __init__(self, host=LOOPBACK, options=None):
        name = type(self).__name__.lower()
        self.host, self.port = host, free_port(host)
        self.folder = Path(tempfile.mkdtemp(prefix=f"horolog-{name}-", dir="/tmp"))  # short, for sockets
        self._account = {"cwd": self.folder}
        if self.needs_plain_user and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._account |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        command = self._prepare(options or {})
        super().__init__(command, self.folder / f"{name}.log", env=self._environment(), **self._account)

    def start(self):
        return super().start().wait_ready()

    def close(self):
        super().close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _environment(self):
        return None

    def _run(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, **self._account)
        assert done.returncode == 0, done.stdout + done.stderr


class Redis(Server):
    """Forgets everything on a restart, unless told to SAVE: the snapshot is `folder / "dump.rdb"`."""

    needs_plain_user = False

    @property
    def url(self):
        return f"redis://{self.host}:{self.port}/0"

    @property
    def settings(self):
        return {"HOROLOG_REDIS_URL": self.url}

    def client(self):
        return redis.Redis(self.host, self.port, socket_timeout=10, retry=Retry(NoBackoff(), 0))

    def is_ready(self):
        with suppress(redis.ConnectionError), self.client() as client:
            return client.ping()

    def _prepare(self, options):
        options = {"bind": self.host, "port": self.port, "save": "", "protected-mode": "no"} | options
        flags = [part for name, value in options.items() for part in (f"--{name}", value)]
        return [find_program("redis-server", "valkey-server"), *flags]


class RestrictedRedis(Redis):
    """The user in `url` may not call INFO, KEYS, CONFIG and the like. `client` may."""

    @property
    def url(self):
        return f"redis://app:app-password@{self.host}:{self.port}/0"

    def _prepare(self, options):
        rules = ["on", ">app-password", "~*", "&*", "+@all", "-@dangerous"]
        return [*super()._prepare(options), "--user", "app", *rules]


class Postgres(Server):
    """Trusts everyone as `postgres`. It does not fsync, which loses nothing when only processes die."""

    stop_signal = signal.SIGINT  # TERM would wait for the clients to leave

    def url(self, database="postgres"):
        return f"postgresql://postgres@{self.host}:{self.port}/{database}"

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database), autocommit=True, connect_timeout=10)

    def create_database(self, template="template1"):
        """Make a database with a new name and return its URL."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def drop_database(self, url):
        with self.connect() as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def is_ready(self):
        with suppress(psycopg.OperationalError), self.connect():
            return True

    def close(self):
        if self.alive:  # a killed server leaves its shared memory behind
            self.stop_signal = signal.SIGQUIT
            self.stop()
        super().close()

    def _prepare(self, options):
        initdb, data = Path(find_program("initdb")).resolve(), self.folder / "data"
        self._run(initdb, data, "--username=postgres", "--auth=trust", "-EUTF8", "--no-locale", "--no-sync")
        (data / "pg_hba.conf").write_text("local all all trust\nhost all all all trust\n")
        options = {
            "listen_addresses": self.host,
            "port": self.port,
            "unix_socket_directories": self.folder,
            "dynamic_shared_memory_type": "mmap",
            "max_connections": 200,
            "fsync": "off",
        } | options
        return [initdb.with_name("postgres"), "-D", data, *(f"--{k}={v}" for k, v in options.items())]


class MariaDB(Server):
    """Admits `root` with no password."""

    def url(self, database="mysql"):
        return f"mysql://root@{self.host}:{self.port}/{database}"

    def connect(self, database="mysql"):
        return pymysql.connect(
            host=self.host, port=self.port, user="root", database=database, autocommit=True
        )

    def create_database(self):
        """Make a database with a new name and return its URL."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        with self.connect() as connection:
            connection.query(f"CREATE DATABASE {name}")
        return self.url(name)

    def is_ready(self):
        with suppress(pymysql.OperationalError), self.connect():
            return True

    def _prepare(self, options):
        storage = ["--no-defaults", f"--datadir={self.folder / 'data'}", "--innodb-log-file-size=4M"]
        # A server that starts deletes the temporary tables that it finds, even those of another server.
        storage.append(f"--tmpdir={self.folder}")
        self._run(find_program("mariadb-install-db"), *storage, "--auth-root-authentication-method=normal")
        options = {"bind-address": self.host, "port": self.port, "socket": self.folder / "socket"} | options
        return [find_program("mariadbd"), *storage, *(f"--{k}={v}" for k, v in options.items())]
