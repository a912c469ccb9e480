"""More throwaway servers that projects have: Sentinels, RabbitMQ, Redis with TLS, PgBouncer."""

import os
from contextlib import ExitStack, suppress

import amqp
import psycopg
import redis

from tests.rig.servers import LOOPBACK, Redis, Server, find_program, free_port
from tests.rig.waiting import wait_for

MASTER = "main"


class Sentinel(Redis):
    def _prepare(self, options):
        lines = [
            f"bind {self.host}",
            f"port {self.port}",
            *(f"sentinel {k} {MASTER} {v}" for k, v in options.items()),
        ]
        (config := self.folder / "sentinel.conf").write_text("\n".join(lines))
        return [find_program("redis-sentinel", "valkey-sentinel"), config]


class Failover(ExitStack):
    """A master, its replica and three Sentinels. A `Cluster` takes it in place of a `Redis`."""

    def __enter__(self):
        quick = {"repl-diskless-sync-delay": 0}
        self.servers = [self.enter_context(Redis(options=quick)) for _ in range(2)]
        first, second = self.servers
        with second.client() as client:
            client.replicaof(first.host, first.port)
        wait_for(lambda: self._has_replica(first))
        watching = {
            "monitor": f"{first.host} {first.port} 2",
            "down-after-milliseconds": 1000,
            "failover-timeout": 2000,
        }
        self.sentinels = [self.enter_context(Sentinel(options=watching)) for _ in range(3)]
        self.url = ";".join(f"sentinel://{each.host}:{each.port}" for each in self.sentinels)
        self.settings = {"HOROLOG_REDIS_URL": self.url, "HOROLOG_REDIS_MASTER": MASTER}
        return self.wait_sound()

    @property
    def master(self):
        port = self._views()[0]["port"]
        return next(server for server in self.servers if server.port == port)

    def client(self):
        return self.master.client()

    def wait_sound(self):
        """Wait until it could fail over: all Sentinels know each other, one master and its replica."""

        def is_sound():
            views = self._views()
            agree = {
                (view["port"], view["num-other-sentinels"], view["num-slaves"], view["flags"])
                for view in views
            }
            return agree == {(self.master.port, 2, 1, "master")} and self._has_replica(self.master)

        wait_for(is_sound, what="the Sentinels to agree", every=0.2)
        return self

    def wait_for_successor(self, former):
        wait_for(lambda: self.master is not former, what="a failover", every=0.1)

    def _views(self):
        views = []
        for sentinel in self.sentinels:
            with suppress(redis.ConnectionError), sentinel.client() as client:
                views.append(client.sentinel_master(MASTER))
        return views

    def _has_replica(self, server):
        with server.client() as client:
            return client.info("replication").get("slave0", {}).get("state") == "online"


class TlsRedis(Redis):
    """It takes only TLS, and only from clients with a certificate. `files` are the options that name them."""

    @property
    def url(self):
        return f"rediss://{self.host}:{self.port}/0"

    def client(self):
        return redis.Redis.from_url(self.url, **self.files)

    def _prepare(self, options):
        key, certificate = str(self.folder / "key.pem"), str(self.folder / "certificate.pem")
        self._run(
            *("openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=test"),
            *("-addext", f"subjectAltName=IP:{self.host}", "-keyout", key, "-out", certificate),
        )
        self.files = {"ssl_ca_certs": certificate, "ssl_certfile": certificate, "ssl_keyfile": key}
        tls = {"tls-cert-file": certificate, "tls-key-file": key, "tls-ca-cert-file": certificate}
        return super()._prepare({"port": 0, "tls-port": self.port} | tls | options)


class RabbitMQ(Server):
    """Keeps its queues over a restart. `options` are those of the application `rabbit`, in Erlang's terms."""

    @property
    def url(self):
        return f"amqp://guest:guest@{self.host}:{self.port}//"

    def is_ready(self):
        with suppress(OSError, amqp.AMQPError), amqp.Connection(f"{self.host}:{self.port}", read_timeout=5):
            return True

    def _prepare(self, options):
        self._options = "".join(f" -rabbit {name} {value}" for name, value in options.items())
        # Debian's rabbitmq-server on PATH switches to the system's user and its data.
        packaged = "/usr/lib/rabbitmq/bin/rabbitmq-server"
        return [packaged if os.access(packaged, os.X_OK) else find_program("rabbitmq-server")]

    def _environment(self):
        own = {
            name: str(self.folder / name.lower())
            for name in ("MNESIA_BASE", "CONFIG_FILE", "ENABLED_PLUGINS_FILE", "CONF_ENV_FILE")
        }
        own |= {"NODENAME": "rabbit@localhost", "NODE_IP_ADDRESS": self.host, "NODE_PORT": self.port}
        own |= {"DIST_PORT": free_port(), "LOGS": "-", "LOG_BASE": self.folder}
        own["SERVER_ADDITIONAL_ERL_ARGS"] = (
            "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}"
            + self._options
        )
        erlang = {"HOME": str(self.folder), "ERL_EPMD_PORT": str(free_port()), "ERL_EPMD_ADDRESS": LOOPBACK}
        return {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", **erlang} | {
            f"RABBITMQ_{k}": str(v) for k, v in own.items()
        }


class PgBouncer(Server):
    """Pools in transaction mode. `options` has the `postgres` to lead to."""

    def url(self, database):
        return f"postgresql://postgres@{self.host}:{self.port}/{database}"

    def is_ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True

    def _prepare(self, options):
        postgres = options["postgres"]
        (config := self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={postgres.host} port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = {self.host}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 4\n"
        )
        return [find_program("pgbouncer"), config]
