"""The `cron` subcommands."""

import argparse
from typing import Any

from scheduling.access.audit import Actor
from scheduling.cli.terminal import Terminal
from scheduling.cron import installing

CONNECTION = "the <NAME> of a HOROLOG_CONNECTION_<NAME>"


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("install", help="create the schema cron in a database, or upgrade it")
    parser.add_argument("connection", metavar="CONNECTION", type=str.lower, help=CONNECTION)
    parser.add_argument("--timezone", metavar="ZONE", help="for calls without one; at first the project's")
    parser.set_defaults(handler=install)

    parser = subparsers.add_parser("uninstall", help="drop the schema with its rows, and retire their jobs")
    parser.add_argument("connection", metavar="CONNECTION", type=str.lower, help=CONNECTION)
    parser.add_argument("--keep-schema", action="store_true", help="leave the database alone; it may be gone")
    parser.set_defaults(handler=uninstall)


def install(options: argparse.Namespace, terminal: Terminal) -> None:
    name = options.connection
    done = installing.install(name, Actor.local("command"), options.timezone)
    terminal.out(
        f"The schema cron on {name} {'is installed' if done.is_new else 'is up to date, with its rows'}."
    )
    if done.is_taken_over:
        terminal.out("This Horolog serves it from now on, in place of any other.")
    terminal.out(f"A call without a time zone gets {done.timezone}.")
    if done.is_new:
        terminal.out(
            "To let a role schedule: GRANT USAGE ON SCHEMA cron TO role. Workers log in as that role."
        )


def uninstall(options: argparse.Namespace, terminal: Terminal) -> None:
    count = installing.uninstall(options.connection, Actor.local("command"), options.keep_schema)
    fate = "is no longer served" if options.keep_schema else "is removed"
    terminal.out(f"The schema cron on {options.connection} {fate}, and {count:,} job(s) were retired.")
