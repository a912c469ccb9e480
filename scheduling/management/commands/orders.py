from scheduling.cli import orders, terminal


class Command(terminal.Command):
    help = "Add, list and steer orders."
    subcommands = (orders.register,)
