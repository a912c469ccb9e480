"""The commands' handlers. Their parsers are in `scheduling.management`.

They translate arguments, call a layer below, and decide nothing.
"""
