import argparse

from scheduling.cli.terminal import Terminal, TerminalCommand, count, moment
from scheduling.rules import DIALECTS
from scheduling.timetables import previews


class Command(TerminalCommand):
    help = "Say a schedule in words, with its warnings and next due times."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("schedule", metavar="SCHEDULE")
        parser.add_argument("--tz", help="an IANA name or an offset; by default the project's zone")
        parser.add_argument("--dialect", choices=DIALECTS, help="by default it is detected")
        parser.add_argument("--start", type=moment, help="by default the local midnight before --after")
        parser.add_argument("--after", type=moment, help="by default now")
        parser.add_argument("--count", type=count, default=5)
        parser.set_defaults(handler=show, needs_database=False)


def show(options: argparse.Namespace, terminal: Terminal) -> None:
    keys = {"schedule": options.schedule, "dialect": options.dialect, "timezone": options.tz}
    found = previews.preview(keys | {"start_at": options.start}, options.after, options.count)
    terminal.out(f"{found.words} ({found.dialect}, {found.timezone})")
    for warning in found.warnings:
        terminal.out(f"Warning: {warning}")
    for due in found.times:
        terminal.out(f"{due:%a} {due.isoformat()}")
