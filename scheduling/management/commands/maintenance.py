from scheduling.cli import maintenance
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "Begin, plan and end a time in which no run starts."
    subcommands = (maintenance.register,)
