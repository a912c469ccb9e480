from scheduling.cli import cron
from scheduling.cli.terminal import TerminalCommand


class Command(TerminalCommand):
    help = "Let a PostgreSQL database's users schedule from SQL, as with pg_cron."
    subcommands = (cron.register,)
