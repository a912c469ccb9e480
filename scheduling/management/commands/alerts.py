from scheduling.cli import incidents
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "Send a test alert."
    subcommands = (incidents.register_alerts,)
