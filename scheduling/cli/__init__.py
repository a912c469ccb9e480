"""The subcommands, each module with its parsers and handlers.

They translate arguments, call a layer below, and decide nothing.
"""
