from scheduling.cli import jobs, terminal


class Command(terminal.Command):
    help = "List, pause and resume process classes."
    subcommands = (jobs.register_classes,)
