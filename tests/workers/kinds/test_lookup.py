"""Each kind of job is listed in `workers.kinds`, and its module is imported only when a run needs it."""

import subprocess
import sys
from importlib import import_module

import pytest

from scheduling.definitions import KINDS
from workers import kinds

PRELOAD = """
import sys, django
django.setup()
from workers import kinds
kinds.preload()
print(*(kind for kind in sorted(kinds.KINDS) if f"workers.kinds.{kind}" in sys.modules))
"""


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_gets_the_functions_of_its_own_module(name):
    kind, module = KINDS[name], import_module(f"workers.kinds.{name}")
    if kind.is_program:
        assert kinds.program_of(name) is module.program
    else:
        assert kinds.run_of(name) is module.run
    if kind.has_session:
        assert kinds.abort_of(name) is module.abort


def test_only_the_usual_kinds_are_imported_in_advance():
    assert subprocess.check_output([sys.executable, "-c", PRELOAD], text=True).split() == ["python", "shell"]
