from scheduling.cli import console, runs


class Command(console.Command):
    help = "List runs, read their output, and cancel them."
    subcommands = (runs.register,)
