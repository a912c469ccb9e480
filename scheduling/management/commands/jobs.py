from scheduling.cli import console, files, jobs, why


class Command(console.Command):
    help = "Apply, list, run, pause and resume jobs."
    subcommands = (files.register, jobs.register, why.register)
