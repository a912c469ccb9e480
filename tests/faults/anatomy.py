"""A worker's processes: its main process, its writer, the pool's, their guards, and their jobs."""

import itertools
import os
import shutil
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.rig.waiting import wait_for


def main(worker):
    return psutil.Process(worker.pid)


def pool(worker):
    return [each for each in _children([main(worker)]) if not _leads_a_session(each)]


def writers(worker):
    """Its writer, unless that is being replaced."""
    return _copies(filter(_leads_a_session, _children([main(worker)])), main(worker).cmdline())


def guards(worker):
    """A guard is a copy of its pool process, whose only other child is a shell."""
    return _copies(_children(pool(worker)), main(worker).cmdline())


def guard(run):
    """A run gets its guard's process id a moment after its start."""
    stored = type(run).objects.filter(pk=run.pk).values_list("pid", flat=True)
    return psutil.Process(wait_for(stored.first, what="the process id of a run's guard"))


def supervisor(run):
    return guard(run).parent()


def busy_guards(worker, job_pids):
    return [each for each in guards(worker) if {job.pid for job in _children([each], True)} & job_pids]


def named_celery(worker):
    """What `pkill -f celery` would find of this worker: Python jobs too, but no shell."""
    return _copies(worker.tree(), main(worker).cmdline())


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def kill_together(processes):
    send(processes, signal.SIGSTOP)  # or the last to die would have time to react
    send(processes, signal.SIGKILL)


def terminate_all(worker):
    """As systemd does by default: the main process first, then every other."""
    others = sorted(worker.tree() - {main(worker)}, key=lambda process: process.pid)
    send([main(worker), *others], signal.SIGTERM)


@contextmanager
def frozen(processes):
    send(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        send(processes, signal.SIGCONT)


@contextmanager
def without_descriptors(part, processes):
    """Opening a file or a socket fails in these processes of the part, as it does when too many are open."""
    usual = main(part).rlimit(psutil.RLIMIT_NOFILE)
    for process in processes:
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            taken = {int(path.name) for path in Path(f"/proc/{process.pid}/fd").iterdir()}
            lowest_free = next(number for number in itertools.count() if number not in taken)
            process.rlimit(psutil.RLIMIT_NOFILE, (lowest_free, usual[1]))
    try:
        yield
    finally:
        for process in part.tree():  # what was forked meanwhile has inherited the limit
            with suppress(psutil.NoSuchProcess):
                process.rlimit(psutil.RLIMIT_NOFILE, usual)


def empty(folder):
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _leads_a_session(process):
    with suppress(ProcessLookupError):
        return os.getsid(process.pid) == process.pid


def _children(parents, recursive=False):
    found = []
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            found += parent.children(recursive)
    return found


def _copies(processes, command):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.cmdline() == command:
                found.append(process)
    return found
