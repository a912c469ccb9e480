"""The `hosts` subcommands."""

import argparse
import time
from typing import Any

from scheduling import operations
from scheduling.access.audit import Actor
from scheduling.cli.terminal import Terminal
from scheduling.monitoring import hosts

POLL_SECONDS = 0.3
COLUMNS = ["name", "role", "host", "state", "version", "queues", "running", "clock", "seen_at", "problem"]
NAME_HELP = "a worker's Celery name, or a host's name for all its workers"


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("list", help="list the Beats and workers of the last day")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    parser.set_defaults(handler=list_hosts)

    parser = subparsers.add_parser("drain", help="have a worker finish its runs and take no more")
    parser.add_argument("name", metavar="NAME", help=NAME_HELP)
    parser.add_argument("--wait", action="store_true", help="return when its last run has ended")
    parser.set_defaults(handler=drain)

    parser = subparsers.add_parser("resume", help="let a drained worker take runs again")
    parser.add_argument("name", metavar="NAME", help=NAME_HELP)
    parser.set_defaults(handler=resume)


def list_hosts(options: argparse.Namespace, terminal: Terminal) -> None:
    rows = hosts.summaries(list(hosts.latest()), None)
    for row in () if options.json else rows:
        row |= {
            "queues": ", ".join(row["queues"]),
            "running": ", ".join(each["job"] for each in row["running"]),
        }
    terminal.rows(rows, COLUMNS, options.json)


def drain(options: argparse.Namespace, terminal: Terminal) -> None:
    remark = operations.drain(options.name, Actor.local("command"))
    terminal.out(f"{options.name} takes no more runs. {remark}".strip())
    said = None
    while options.wait and not hosts.has_run_dry(options.name):
        left = hosts.running_on(options.name).order_by("pk").values_list("pk", "job__name")
        if (names := ", ".join(f"run {run_id} of {job}" for run_id, job in left)) not in ("", said):
            terminal.err(f"Waiting for {(said := names)}.")
        time.sleep(POLL_SECONDS)
    if options.wait:
        terminal.out(f"{options.name} has no run left.")


def resume(options: argparse.Namespace, terminal: Terminal) -> None:
    operations.resume_host(options.name, Actor.local("command"))
    terminal.out(f"{options.name} takes runs again.")
