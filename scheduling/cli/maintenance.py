"""The `maintenance` subcommands."""

import argparse
from functools import partial

from scheduling.access.audit import Actor
from scheduling.cli.previewing import carry_out
from scheduling.cli.terminal import Terminal
from scheduling.db import clock
from scheduling.models import Run
from scheduling.monitoring import summaries
from scheduling.operations import maintenance
from scheduling.timetables import in_project_zone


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
