from typing import Any

from scheduling.cli.terminal import TerminalCommand, handler

CONNECTION = "the <NAME> of a HOROLOG_CONNECTION_<NAME>"


def _add_subcommands(subparsers: Any) -> None:
    parser = subparsers.add_parser("install", help="create the schema cron in a database, or upgrade it")
    parser.add_argument("connection", metavar="CONNECTION", type=str.lower, help=CONNECTION)
    parser.add_argument("--timezone", metavar="ZONE", help="for calls without one; at first the project's")
    parser.set_defaults(handler=handler("cron.install"))

    parser = subparsers.add_parser("uninstall", help="drop the schema with its rows, and retire their jobs")
    parser.add_argument("connection", metavar="CONNECTION", type=str.lower, help=CONNECTION)
    parser.add_argument("--keep-schema", action="store_true", help="leave the database alone; it may be gone")
    parser.set_defaults(handler=handler("cron.uninstall"))


class Command(TerminalCommand):
    help = "Let a PostgreSQL database's users schedule from SQL, as with pg_cron."
    subcommands = (_add_subcommands,)
