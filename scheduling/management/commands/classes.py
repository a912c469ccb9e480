from scheduling.cli import console, jobs


class Command(console.Command):
    help = "List, pause and resume process classes."
    subcommands = (jobs.register_classes,)
