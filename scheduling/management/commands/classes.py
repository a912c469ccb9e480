from scheduling.cli import jobs
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "List, pause and resume process classes."
    subcommands = (jobs.register_classes,)
