"""The `maintenance` subcommands."""

import argparse
from functools import partial
from typing import Any

from scheduling.access.audit import Actor
from scheduling.cli.previewing import carry_out
from scheduling.cli.terminal import Terminal, add_dry_run, moment
from scheduling.db import clock
from scheduling.models import Run
from scheduling.monitoring import summaries
from scheduling.operations import maintenance
from scheduling.timetables import in_project_zone


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("begin", help="let no run start, from now or from a time")
    parser.add_argument("--reason", default="", help="shown in the banner")
    parser.add_argument("--at", type=moment, metavar="TIME", help="by default now")
    parser.add_argument("--until", type=moment, metavar="TIME", help="by default a person ends it")
    parser.set_defaults(handler=begin)

    parser = subparsers.add_parser("end", help="let runs start again, or call off a planned maintenance")
    parser.add_argument(
        "--skip", action="store_true", help="run none of its due times, whatever catch_up says"
    )
    parser.add_argument("--catch-up", action="store_true", help="after a restore: repeat the forgotten work")
    add_dry_run(parser)
    parser.set_defaults(handler=end)


def begin(options: argparse.Namespace, terminal: Terminal) -> None:
    at, until = in_project_zone(options.at), in_project_zone(options.until)
    row = maintenance.begin(Actor.local("command"), options.reason, at, until)
    terminal.out(summaries.of_maintenance(row, clock.now()))
    if row.covers(clock.now()) and (running := Run.objects.running().count()):
        terminal.out(f"{running:,} running run(s) go on.")


def end(options: argparse.Namespace, terminal: Terminal) -> None:
    if carry_out(
        partial(maintenance.end, Actor.local("command"), options.skip, options.catch_up), options, terminal
    ):
        terminal.out("Maintenance is over.")
