import argparse

from scheduling.cli.terminal import TerminalCommand, count, handler, moment
from scheduling.rules import DIALECTS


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
        parser.set_defaults(handler=handler("preview.show"), needs_database=False)
