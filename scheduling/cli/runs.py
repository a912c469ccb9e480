"""The `runs` subcommands."""

import argparse
import time
from itertools import islice
from typing import Any

from scheduling import access, operations
from scheduling.access.audit import Actor
from scheduling.cli.paging import paged
from scheduling.cli.terminal import Terminal, count
from scheduling.errors import NotFoundError
from scheduling.models import Job, Output, Revision, Run
from scheduling.monitoring import nodes, summaries

POLL_SECONDS = 0.3
COLUMNS = ["id", "job", "state", "due_at", "covers", "attempt", "duration", "message"]


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("list", help="list runs, newest first")
    parser.add_argument("--job", metavar="NAME")
    parser.add_argument("--limit", type=count, metavar="N", help="default: 50 in a table, all in JSON")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    parser.set_defaults(handler=list_runs)

    parser = subparsers.add_parser("log", help="print a run's output")
    parser.add_argument("id", metavar="ID", type=count)
    parser.add_argument("--follow", action="store_true", help="go on until the run ends")
    parser.set_defaults(handler=log)

    parser = subparsers.add_parser("cancel", help="end a waiting or running run")
    parser.add_argument("id", metavar="ID", type=count)
    parser.set_defaults(handler=cancel)


def list_runs(options: argparse.Namespace, terminal: Terminal) -> None:
    runs = Run.objects.select_related("job", "order").defer("params", "args", "order__params", "order__keys")
    if options.job:
        runs = runs.filter(job=access.find(Job.objects.all(), options.job))
    found = islice(paged(runs, "-pk"), options.limit or (None if options.json else 50))
    served = nodes.served_queues()
    terminal.rows(
        (summaries.run_summary(run, served) for run in Revision.preloading(found)), COLUMNS, options.json
    )


def log(options: argparse.Namespace, terminal: Terminal) -> None:
    position = 0
    while True:
        has_ended = _run(options).finished_at
        if output := Output.objects.filter(run=options.id).first():
            terminal.job_output(output.since(position))
            position = output.end
        if has_ended or not options.follow:
            return
        time.sleep(POLL_SECONDS)


def cancel(options: argparse.Namespace, terminal: Terminal) -> None:
    operations.cancel(_run(options), Actor.local("command"))
    terminal.out(f"Run {options.id} {'is cancelled' if _run(options).finished_at else 'is being cancelled'}.")


def _run(options: argparse.Namespace) -> Run:
    if not (run := Run.objects.filter(pk=options.id).first()):
        raise NotFoundError(f"There is no run {options.id}. `runs list` shows the ids.")
    return run
