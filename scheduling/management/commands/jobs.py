from scheduling.cli import files, gaps, jobs, why
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "Apply, list, run, pause and resume jobs."
    subcommands = (files.register, jobs.register, gaps.register, why.register)
