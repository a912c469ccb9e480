"""The `runs actions` subcommand."""

import argparse
from typing import Any

from scheduling.access.audit import Actor
from scheduling.cli import runs
from scheduling.cli.terminal import Terminal, count
from scheduling.errors import HorologError
from scheduling.operations import actions

COLUMNS = ["id", "type", "state", "columns", "last_error"]


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("actions", help="list a run's outer actions, or decide on unsent ones")
    parser.add_argument("id", metavar="ID", type=count)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--send", action="store_true", help="send the undecided and the failed ones")
    choice.add_argument("--discard", action="store_true", help="never send them")
    choice.add_argument("--json", action="store_true", help="print one JSON array")
    parser.add_argument("--only", metavar="ACTION", type=count, nargs="+", help="decide on these ids alone")
    parser.set_defaults(handler=list_or_decide)


def list_or_decide(options: argparse.Namespace, terminal: Terminal) -> None:
    run = runs.find(options.id)
    if options.send or options.discard:
        decided = actions.decide(run, Actor.local("command"), send=options.send, only=options.only)
        terminal.out(f"{decided:,} action(s) {'will be sent' if options.send else 'were discarded'}.")
    elif options.only:
        raise HorologError("--only goes with --send or --discard.")
    else:
        terminal.rows(run.actions.order_by("pk").values(*COLUMNS), COLUMNS, options.json)
