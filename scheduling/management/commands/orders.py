from scheduling.cli import console, orders


class Command(console.Command):
    help = "Add, list and steer orders."
    subcommands = (orders.register,)
