"""A worker's processes: its main process, its writer, the pool's, their guards, and their jobs."""

import os
import signal
from contextlib import contextmanager, suppress

import psutil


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
    return psutil.Process(run.pid)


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
