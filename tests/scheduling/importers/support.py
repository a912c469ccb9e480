from datetime import datetime
from itertools import islice

from scheduling.timetables import Timetables
from tests.scheduling.files.support import SAMPLES, jobs, write

AWKWARD = SAMPLES.parent / "awkward"


def import_and_apply(folder, *arguments, flags=()):
    printed = jobs("import", *arguments)
    jobs("apply", write(folder / "imported.toml", printed.out), *flags)
    return printed


def coming(row, after, count):
    """A stored job's or order's due times, on its own clock."""
    times = Timetables().of(row.definition).after(datetime.fromisoformat(after))
    return [due.replace(tzinfo=None).isoformat(" ").removesuffix(":00") for due in islice(times, count)]


def states(printed, key):
    """For each job its value of the key, or else that it is paused."""
    return {name: "paused" if "paused" in job else job.get(key) for name, job in printed.jobs.items()}
