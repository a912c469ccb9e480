from scheduling.cli import orders
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "Add, list and steer orders."
    subcommands = (orders.register,)
