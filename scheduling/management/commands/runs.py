from scheduling.cli import actions, approvals, gaps, runs
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "List runs, read their output, and cancel them."
    subcommands = (runs.register, gaps.register_runs, approvals.register, actions.register)
