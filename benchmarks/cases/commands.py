"""The CPU time of commands, and of what the two apps add to another project's `django.setup()`.

The measure is the `django.setup()` of a bare project, which has Celery and Django's users. All is on SQLite.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import redirect_stderr
from datetime import timedelta
from functools import partial
from pathlib import Path

from django.utils import timezone

from benchmarks import history, stock, terminal
from benchmarks.bench import Bench, cpu_seconds, expect
from benchmarks.report import Row, growth, megabytes, seconds, under
from scheduling.models import Job, Run
from tests.rig.cluster import ROOT, Cluster
from tests.rig.hosts import Host
from tests.rig.processes import Process, clean_environment
from tests.rig.servers import free_port

HOROLOG = [sys.executable, str(ROOT / "manage.py")]
BARE = "A bare `django.setup()`"
#: Each command, with how many times the bare setup it may take.
COMMANDS = {
    "--version": 0.25,
    "--help": 0.55,
    "jobs run --help": 0.55,
    "jobs list": 1.8,
    "status": 1.8,
    "jobs run demo-greeting": 1.8,
    "jobs pause demo-heartbeat": 1.8,
    "runs list": 1.8,
}
WITHOUT_OURS = 'INSTALLED_APPS = [app for app in INSTALLED_APPS if app not in ("scheduling", "workers")]\n'
WITH_ADMIN = 'INSTALLED_APPS += ["django.contrib.admin"]\n'
#: A child's peak memory begins at its parent's, so the parent must be small.
MEASURING = """
import json, os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
memory = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
with open(sys.argv[1], "w") as report:
    json.dump({"cpu": used.ru_utime + used.ru_stime, "memory": memory, "status": status >> 8}, report)
"""


def run(bench: Bench) -> Iterator[Row]:
    yield from _setups(bench)
    yield from _short_commands(bench)
    yield from _long_list(bench)
    trials = {"migrate": partial(_migrate, bench), "first up": partial(_first_up, bench)}
    migrating, starting = bench.medians(trials).values()
    yield under("`migrate` on an empty database", migrating, 3)
    yield Row(
        "The first `up`, until it is ready", f"{seconds(starting['wall'])}, {seconds(starting['cpu'])} of CPU"
    )


def _setups(bench: Bench) -> Iterator[Row]:
    for name, settings, most in (("a project", "", 1.4), ("a project with the admin", WITH_ADMIN, 1.45)):
        trials = {
            f"setup of {name}, bare": partial(_setup, bench, settings + WITHOUT_OURS),
            f"setup of {name}": partial(_setup, bench, settings),
        }
        bare, ours = bench.medians(trials).values()
        yield growth(f"`django.setup()` of {name}", ours["cpu"], "Without the two apps", bare["cpu"], most)
        yield Row("The memory that the apps add to it", megabytes(ours["memory"] - bare["memory"]))


def _short_commands(bench: Bench) -> Iterator[Row]:
    trials = {command: partial(_on_the_demo, bench, command) for command in COMMANDS}
    found = bench.medians({BARE: partial(_setup, bench, WITHOUT_OURS), **trials})
    for command, most in COMMANDS.items():
        yield growth(f"`{command}`", found[command]["cpu"], BARE, found[BARE]["cpu"], most)


def _on_the_demo(bench: Bench, command: str) -> dict[str, float]:
    """Each time on a new database: a second `jobs run` or `jobs pause` would have less to do."""
    with bench.cluster(sqlite=True) as cluster:
        with redirect_stderr(io.StringIO()):  # a warning about a schedule
            cluster.call("jobs", "apply", ROOT / "project/demo.toml")
        return _command(cluster, command)


def _long_list(bench: Bench) -> Iterator[Row]:
    jobs, now = bench.size(1000), timezone.now()
    with bench.cluster(stock.template(bench, jobs, sqlite=True), sqlite=True) as cluster:
        Job.objects.update(title="any")
        history.add_due_times([("any", now - timedelta(minutes=ago), None, 1) for ago in range(200, 0, -1)])
        runs, listed = Run.objects.count(), cluster.folder / "runs.json"
        trials = {
            "a tenth of the runs": partial(_command, cluster, f"runs list --json --limit {runs // 10}"),
            "all runs": partial(_command, cluster, "runs list --json", listed),
        }
        tenth, whole = bench.medians(trials).values()
        expect("listed runs", len({row["id"] for row in json.loads(listed.read_text())}), runs)
        shown = b" rows" in terminal.shown_by([*HOROLOG, "runs", "list", "--json"], cluster.environment())
    yield under(f"`runs list --json` of {runs:,} runs", whole["cpu"], 10)
    yield growth("Its memory", whole["memory"], "A tenth of the runs", tenth["memory"], 1.3, megabytes)
    yield Row("The same on a terminal", "progress" if shown else "silent", target="progress", holds=shown)


def _setup(bench: Bench, settings: str) -> dict[str, float]:
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    return _measure([sys.executable, "-c", "import django; django.setup()"], Host(folder, settings).env)


def _command(cluster: Cluster, command: str, output: Path = Path(os.devnull)) -> dict[str, float]:
    status = int(command == "status")  # no Beat is at work
    return _measure([*HOROLOG, *command.split()], cluster.environment(), output, status)


def _migrate(bench: Bench) -> float:
    return _measure([*HOROLOG, "migrate"], _new_home(bench))["cpu"]


def _first_up(bench: Bench) -> dict[str, float]:
    command = [*HOROLOG, "up", f"--port={free_port()}", f"--flower-port={free_port()}"]
    env, began = _new_home(bench), time.perf_counter()
    with Process(command, bench.folder / f"up-{began}.log", env=env, ready_text="Horolog is up") as up:
        up.wait_ready()
        return {"wall": time.perf_counter() - began, "cpu": cpu_seconds(up)}


def _new_home(bench: Bench) -> dict[str, str]:
    return clean_environment() | {"HOROLOG_HOME": tempfile.mkdtemp(dir=bench.folder), "PYTHONPATH": str(ROOT)}


def _measure(
    command: list[str], env: Mapping[str, str], output: Path = Path(os.devnull), status: int = 0
) -> dict[str, float]:
    """Its CPU time and its peak memory. Python may keep bytecode, as it does in an installation."""
    with tempfile.NamedTemporaryFile("r") as report, output.open("w") as stdout:
        done = subprocess.run(
            [sys.executable, "-S", "-c", MEASURING, report.name, *command],
            env={**env, "PYTHONDONTWRITEBYTECODE": ""},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            check=True,
        )
        found: dict[str, float] = json.load(report)
    expect(f"the exit of {command[1:]}, which said {done.stderr!r}", found.pop("status"), status)
    return found
