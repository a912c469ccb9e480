"""`horolog` and manage.py. It imports next to nothing, so that each path loads only what it needs."""

import gc
import sys

#: Loading makes many objects and little garbage. With the default, Python searches them again and again.
OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    if sys.argv[1:] in (["--version"], ["version"]):
        from importlib.metadata import version

        print(version("horolog"))
    else:
        from project import commands

        commands.run()
