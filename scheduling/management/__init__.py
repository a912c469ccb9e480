"""Django's entry points for the commands.

They declare the arguments and name each handler in `cli`, which they do not import.
"""
