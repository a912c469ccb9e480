from scheduling.cli import tokens
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "Create, list and revoke API tokens, trigger keys and metrics tokens."
    subcommands = (tokens.register,)
