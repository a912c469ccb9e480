from scheduling.cli import files, jobs, terminal, why


class Command(terminal.Command):
    help = "Apply, list, run, pause and resume jobs."
    subcommands = (files.register, jobs.register, why.register)
