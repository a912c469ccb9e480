from scheduling.cli import incidents
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "List and acknowledge incidents."
    subcommands = (incidents.register,)
