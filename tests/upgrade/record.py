"""Writes a release's folder: a dump of each database, and the answers that the release gives about it.

Run it at each release that adds a migration or a version of the definitions:

    python -m tests.upgrade.record

It plays Beat and worker with the clock in the past. The folder is named after the commit.
"""

# ruff: noqa: E402 (models can be imported only once Django is set up)

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import django
import time_machine

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.rig.settings"
django.setup()

from django.apps import apps
from django.contrib.auth.models import Group, Permission, User
from django.core.management import CommandError
from django.db import connection
from django.test import Client, override_settings
from django.utils import timezone

from scheduling import actions, alerts, catalog, operations
from scheduling.access.audit import Actor
from scheduling.engine.residents import taking
from scheduling.models import Grant, RunState, output
from scheduling.models.outcomes import Outcome
from tests.rig import standing_in
from tests.rig.cluster import Cluster
from tests.rig.servers import Postgres, find_program
from tests.scheduling.support import tick, watch

HERE = Path(__file__).parent
SETTINGS = {
    "HOROLOG_CONNECTION_SHOP": "sqlite:////srv/jobs/shop.sqlite3",
    "HOROLOG_CONNECTION_WAREHOUSE": "postgresql://warehouse.invalid/warehouse",
    "HOROLOG_SECRET_STATUS": "not a secret",
    "HOROLOG_ALERT_OPS": "ops@example.com",
}
GRANTS = [
    ("connection", "shop"),
    ("connection", "warehouse"),
    ("secret", "status"),
    ("channel", "ops"),
    ("class", "heavy"),
]
LISTS = ["jobs list --all", "runs list", "orders list", "classes list", "tokens list"]
QUESTIONS = [
    ("backup", "2026-03-02T01:00"),
    ("backup", "2026-03-02T03:00"),
    ("backup", "2026-03-01T03:00"),
    ("rotate", "2026-03-02T03:00"),
    ("sweep", "2026-03-02T02:30"),
    ("digest", "2026-03-02T01:00"),
    ("ada/report", "2026-03-02T04:00"),
    ("ada/report", "2026-03-03"),
    ("once", "2026-03-02T00:30"),
    ("compact", "2026-03-02"),
]
UNLISTED = ["Action", "Alert", "Change", "Grant", "Incident", "Notification"]


class Day:
    """2 March 2026 in one installation, which leaves work of every sort behind."""

    def __init__(self, cluster, clock):
        self.cluster, self.call, self.clock = cluster, cluster.call, clock

    def live_through(self):
        self.add_users()
        self.cluster.apply((HERE / "jobs.toml").read_text())
        self.follow_schedules()
        self.end_runs_in_every_way()
        self.move_orders()
        self.leave_work_undone()
        self.leave_work_waiting()
        assert {run.state for run in self.cluster.runs()} == set(RunState.values)
        lines = {run.line.partition(":")[0] for run in self.cluster.runs(state="pending")}
        assert lines == {"", "job", "class", "lock", "resident"}

    def add_users(self):
        finance = Group.objects.create(name="finance")
        finance.permissions.set(
            Permission.objects.filter(codename__in=["change_job", "view_run", "view_order"])
        )
        for name in ("ada", "bob"):
            User.objects.create_user(name, f"{name}@example.com", is_staff=True).groups.add(finance)
        admin = Client()
        admin.force_login(User.objects.create_superuser("admin"))
        for kind, name in GRANTS:
            admin.post("/admin/scheduling/grant/add/", {"group": finance.pk, "kind": kind, "name": name})
        admin.logout()
        assert Grant.objects.count() == len(GRANTS)

    def follow_schedules(self):
        self.call("classes", "pause", "archive", "--reason", "new disks")
        self.call("jobs", "pause", "sweep", "--reason", "it's too eager")
        self.tick(0, 30)
        self.end(self.start("once"))
        self.tick(1, 0)
        self.end(self.start("backup"), printed="saved 3 files\n\n-- 100% of C:\\data, naïve's too ✓\n")
        self.tick(5, 0)  # after an outage
        self.end(self.start("backup"), printed="first line\n", cut=250_000, tail="last line\n")

    def end_runs_in_every_way(self):
        self.end(self.run("ada/extract"), printed="/ had 12.0 GB free\n")
        rows = [
            {"type": "notification", "to": "bob", "text": "The report is ready"},
            {"type": "email", "to": "bob@example.com", "subject": "The report"},
        ]
        self.end(self.run("ada/report"), message="2 rows", actions=rows)
        self.end(self.run("bob/checksite"), "timed_out", reason="timeout", message="It was ended.")
        self.end(self.run("bob/checksite"), "killed", reason="signal", signal="SIGKILL")
        self.end(self.run("bob/checksite"), "interrupted", reason="shutdown")
        self.end(self.run("bob/checksite"), "lost", reason="worker_died")
        self.end(self.run("bob/checksite"), message="All sites are up")
        actions.deliver(timezone.now())
        alerts.deliver(timezone.now())
        self.end(self.run("bob/ping"), "failed", reason="result", message="503 Service Unavailable")
        self.call("jobs", "run", "legacy")
        self.call("runs", "cancel", self.cluster.runs("legacy")[0].pk)
        operations.retire(self.cluster.jobs()["legacy"], Actor.local("command"))
        catalog.define("tuned", {"shell": "true", "timeout": "1h"})

    def move_orders(self):
        task = self.start("load")
        self.call("orders", "add", "ingest", "--id", "done", "--param", "file=a.csv")
        self.end(self.start("fetch"), params={"rows": "12"})
        self.end(taking.take_step(task.run, timezone.now()), printed="loaded 12 rows\n")
        self.end(task, message="It gave way to other work.")
        self.start("load")
        self.call("orders", "add", "ingest", "--id", "suspended", "--param", "file=b.csv")
        self.end(self.start("fetch"), "failed", reason="exit_code", message="Exit status 1.", exit_code=1)
        self.call("orders", "add", "ingest", "--id", "waiting", "--priority", "5")
        self.end(self.start("fetch"))

    def leave_work_undone(self):
        """Failures that later successes have hidden, and others whose incidents are open."""
        for state in ("failed", "succeeded", "failed", "succeeded", "succeeded"):
            self.end(self.start("invoice"), state)
        for customer, state in (("41", "failed"), ("42", "succeeded")):
            self.call("jobs", "run", "remind", "--param", f"customer={customer}")
            self.end(self.start("remind"), state)
        self.call("jobs", "run", "remind", "--at", "2026-03-09T08:00", "--key", "invoice-7")
        self.end(self.start("stock"), "failed", reason="exit_code", message="Exit status 2.", exit_code=2)
        for name in ("pay", "pay", "stock"):
            with suppress(CommandError):  # not every release adds a second run for one due time
                self.call("jobs", "run", name)
        watch(self.clock)

    def leave_work_waiting(self):
        self.end(self.run("upload"), "failed", reason="exit_code", message="Exit status 7.", exit_code=7)
        self.end(
            self.run("ada/extract"), actions=[{"type": "notification", "to": "ada", "text": "Extracted"}]
        )
        output.store(self.run("reindex").run.pk, "half way\n", 0, "")
        for name in ("reindex", "compact", "ada/report", "ada/extract"):
            self.call("jobs", "run", name)

    def issue_tokens(self):
        kinds = {
            "api": ["--user", "bob"],
            "trigger": ["--job", "ada/extract", "--user", "ada"],
            "metrics": ["--metrics"],
            "revoked": ["--user", "ada"],
        }
        secrets = {name: self.call("tokens", "create", name, *flags).strip() for name, flags in kinds.items()}
        self.call("tokens", "revoke", len(secrets))
        return secrets

    def tick(self, hour, minute):
        self.clock.move_to(timezone.now().replace(hour=hour, minute=minute, second=0))
        tick()

    def run(self, job):
        self.call("jobs", "run", job)
        return self.start(job.rpartition("/")[2])

    def start(self, job):
        (run,) = self.cluster.runs(job, state="queued")
        return standing_in.claim(run, host="alpha")

    def end(self, claim, state="succeeded", printed="", cut=0, tail="", **details):
        self.clock.shift(2)
        kept = (printed, cut, tail) if printed else None
        assert standing_in.settle(claim.run, Outcome(state, **details), kept)


def answers(cluster, tokens):
    seen = Client().get("/api/jobs", headers={"Authorization": f"Bearer {tokens['api']}"}).json()["items"]
    return {
        "now": timezone.now().isoformat(),
        "settings": SETTINGS,
        "tokens": tokens,
        "jobs_of_api_token": seen,
        "export": cluster.call("jobs", "export"),
        "lists": {command: json.loads(cluster.call(*command.split(), "--json")) for command in LISTS},
        "logs": {run.pk: cluster.call("runs", "log", run.pk) for run in cluster.runs()},
        "why": [[job, at, cluster.call("jobs", "why", job, "--at", at)] for job, at in QUESTIONS],
        "ids": {
            name: sorted(apps.get_model("scheduling", name).objects.values_list("pk", flat=True))
            for name in UNLISTED
        },
    }


def dump(cluster):
    if not cluster.postgres:
        with closing(sqlite3.connect(connection.settings_dict["NAME"])) as database:
            return "\n".join(database.iterdump()) + "\n"
    flags = ["--inserts", "--no-owner", "--no-privileges"]
    text = subprocess.check_output([find_program("pg_dump"), *flags, cluster.database_url], text=True)
    return re.sub(r"(?m)^(--\n-- .*\n--|-- Dumped .*|\\(un)?restrict .*)\n+", "", text).rstrip() + "\n"


def record(folder, name, postgres=None):
    with (
        Cluster(postgres, env=SETTINGS) as cluster,
        time_machine.travel(datetime(2026, 3, 2, 0, 0, 0, 500_000, UTC), tick=False) as clock,
        override_settings(
            ALLOWED_HOSTS=["testserver"], EMAIL_BACKEND="django.core.mail.backends.dummy.EmailBackend"
        ),
        mock.patch.object(Actor, "local", lambda via: Actor("admin", via)),
        mock.patch("scheduling.db.clock._asks_server", return_value=False),
    ):
        day = Day(cluster, clock)
        day.live_through()
        expected = answers(cluster, day.issue_tokens())
        sql = dump(cluster)
        expected["applying_the_export"] = cluster.apply(expected["export"])
    for suffix, text in (("sql", sql), ("json", json.dumps(expected, indent=1, ensure_ascii=False) + "\n")):
        (folder / f"{name}.{suffix}").write_text(text.replace(str(cluster.folder), "/srv/jobs"), "utf-8")


def main():
    folder = HERE / subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], text=True).strip()
    folder.mkdir(exist_ok=True)
    record(folder, "sqlite")
    with Postgres() as postgres:
        record(folder, "postgresql", postgres)


if __name__ == "__main__":
    main()
