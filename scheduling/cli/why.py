"""The `jobs why` subcommand."""

import argparse
from typing import Any

from scheduling import access
from scheduling.cli.terminal import Terminal
from scheduling.models import Job
from scheduling.monitoring import why
from scheduling.timetables import moments


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("why", help="say why a job did or did not run")
    parser.add_argument("name", metavar="NAME")
    parser.add_argument(
        "--at", metavar="TIME", help="a day, minute or second, local to the job; by default its last due time"
    )
    parser.set_defaults(handler=explain)


def explain(options: argparse.Namespace, terminal: Terminal) -> None:
    job = access.find(Job.objects.all(), options.name)
    at = None if options.at is None else moments.read(options.at)
    terminal.out("\n".join(why.explain(job, at).lines))
