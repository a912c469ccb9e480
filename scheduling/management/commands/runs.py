from scheduling.cli import actions, runs
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "List runs, read their output, and cancel them."
    subcommands = (runs.register, actions.register)
