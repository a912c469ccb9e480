from scheduling.cli import runs, terminal


class Command(terminal.Command):
    help = "List runs, read their output, and cancel them."
    subcommands = (runs.register,)
