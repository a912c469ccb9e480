from scheduling.cli import terminal, tokens


class Command(terminal.Command):
    help = "Create, list and revoke API tokens, trigger keys and metrics tokens."
    subcommands = (tokens.register,)
