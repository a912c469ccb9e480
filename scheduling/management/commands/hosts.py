from scheduling.cli import hosts
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "List, drain and resume workers."
    subcommands = (hosts.register,)
