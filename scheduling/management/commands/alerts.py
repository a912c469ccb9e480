from typing import Any

from scheduling.cli.terminal import TerminalCommand, handler


def _add_subcommands(subparsers: Any) -> None:
    parser = subparsers.add_parser("test", help="send a test alert, and show each channel's result")
    parser.add_argument(
        "names", metavar="NAME", nargs="*", help="a channel or a mail address; by default all that are set"
    )
    parser.set_defaults(handler=handler("incidents.try_channels"))


class Command(TerminalCommand):
    help = "Send a test alert."
    subcommands = (_add_subcommands,)
