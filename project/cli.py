"""`horolog` and manage.py. It imports next to nothing, so that each path loads only what it needs."""

import gc
import sys


def main() -> None:
    # Loading makes many objects and little garbage. `Commands` turns the collector on before a command runs.
    gc.disable()
    if sys.argv[1:] in (["--version"], ["version"]):
        from importlib.metadata import version

        print(version("horolog"))
    else:
        from project import commands

        commands.run()
