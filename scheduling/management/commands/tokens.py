from scheduling.cli import console, tokens


class Command(console.Command):
    help = "Create, list and revoke API tokens, trigger keys and metrics tokens."
    subcommands = (tokens.register,)
