"""Django's entry points for the commands.

They name the subcommands in `cli`, and decide nothing.
"""
