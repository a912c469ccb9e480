"""For HOROLOG_IMPORTS: the journal's flags take things from a Beat or a worker, whose waits are short."""

import sys
import threading
from datetime import timedelta

from scheduling.alerts import sending
from scheduling.monitoring import installation
from tests.faults.witness import Journal
from workers import alert_loop, background

background.STALL_SECONDS, alert_loop.PING_SECONDS, sending.QUIET = 2, 0.5, timedelta()
installation.FAILED_ATTEMPTS = 1
journal, start, ending_calendars = Journal(), threading.Thread.start, installation.ending_calendars


def start_unless_flagged(thread):
    """The kernel's limit on threads does not hold for root."""
    if journal.has_flag("no-threads"):
        raise RuntimeError("can't start new thread")
    start(thread)


class NoImports:
    @staticmethod
    def find_spec(name, *_):
        if journal.has_flag("no-imports"):
            journal.write("refused import", name=name)
            raise OSError(f"{name} cannot be read")


def check_calendars_unless_flagged(now):
    if journal.has_flag("broken-check"):
        raise SystemExit("a check that exits")
    return ending_calendars(now)


threading.Thread.start, installation.ending_calendars = start_unless_flagged, check_calendars_unless_flagged
sys.meta_path.insert(0, NoImports)
