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
        parser.add_argument("--spread", metavar="DURATION", help="also show each start; needs --name")
        parser.add_argument("--name", default="", help="the job's name or owner/name")
        parser.add_argument("--finish-by", metavar="HH:MM", help="also show each deadline")
        parser.set_defaults(handler=show, needs_database=False)


def show(options: argparse.Namespace, terminal: Terminal) -> None:
    keys = {"schedule": options.schedule, "dialect": options.dialect, "timezone": options.tz}
    keys |= {"start_at": options.start, "spread": options.spread, "finish_by": options.finish_by}
    found = previews.preview(keys, options.after, options.count, options.name)
    terminal.out(f"{found.words} ({found.dialect}, {found.timezone})")
    for warning in found.warnings:
        terminal.out(f"Warning: {warning}")
    for due, times in zip(found.times, found.starts, strict=True):
        start = f"  starts {times['at']:%H:%M:%S}" if options.spread else ""
        deadline = f"  finish by {times['finish_by']:%a %H:%M}" if times["finish_by"] else ""
        terminal.out(f"{due:%a} {due.isoformat()}{start}{deadline}")
    for note in found.notes:
        terminal.out(note)
