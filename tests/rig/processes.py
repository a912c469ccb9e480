"""A program with a log file, and the ways to break it.

    process.signal(SIGKILL)    only the main process
    process.stop()             ask it to end, wait, and return its exit status
    process.kill()             the whole tree at once, like a power cut; so too freeze() and thaw()
    process.restart()          stop it if it runs, then start it again
    process.tree()             all that it started and that still lives, orphans included
    process.output()           what it has written so far

Whatever is not closed by then is closed when Python exits.
"""

import atexit
import io
import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from tests.rig import forking
from tests.rig.waiting import DEADLINE, wait_for

MARK = "RIG_PROCESS"  # inherited through the environment, it gives away descendants that were orphaned


class Process:
    stop_signal = signal.SIGTERM
    recent = []  # for failure reports and the final clean-up

    def __init__(self, command, log, *, env=None, ready_text="", fresh=True, **popen_options):
        """Unless `fresh`, a Python program comes from the fork server, whose only option is `cwd`."""
        self.command = [str(part) for part in command]
        self.log = Path(log)
        self.closed = False
        self._mark = uuid.uuid4().hex
        self._env = {**(os.environ if env is None else env), MARK: self._mark}
        self._ready_text = ready_text
        if fresh or not forking.can_start(self.command):
            detached = {"stdin": subprocess.DEVNULL, "start_new_session": True}
            self._launch = partial(subprocess.Popen, **detached | popen_options)
        else:
            self._launch = partial(forking.Forked, **popen_options)
        self._popen = None
        self._seen = set()
        self._log_start = 0
        self._last_output = ""
        self.log.touch()
        Process.recent.append(self)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    @property
    def pid(self):
        return self._popen.pid

    @property
    def alive(self):
        return self._popen is not None and self._popen.poll() is None

    def start(self):
        assert not self.alive, f"{self.log.stem} is running already"
        self._log_start = len(self.output())
        with self.log.open("ab") as log:
            self._popen = self._launch(self.command, env=self._env, stdout=log, stderr=log)
        return self

    def is_ready(self):
        return self._ready_text in self.output()[self._log_start :]

    def wait_ready(self):
        wait_for(lambda: self.is_ready() or not self.alive, what=f"{self.log.stem} to start", every=0.02)
        assert self.alive, f"{self.log.stem} ended with status {self.wait()}:\n{self.output()[-4000:]}"
        return self

    def wait(self, deadline=DEADLINE):
        return self._popen.wait(deadline)

    def output(self):
        return self._last_output if self.closed else self.log.read_text(errors="replace")

    def tree(self):
        if self.alive:
            with suppress(psutil.Error):
                main = psutil.Process(self.pid)
                self._seen |= {main, *main.children(recursive=True)}
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if _bears(pid, self._mark):
                    self._seen.add(psutil.Process(pid))
        self._seen = set(filter(lives, self._seen))
        return set(self._seen)

    def signal(self, number):
        self.tree()  # note the descendants while they can still be traced
        self._popen.send_signal(number)

    def stop(self, deadline=DEADLINE):
        self.thaw()
        self.signal(self.stop_signal)
        return self.wait(deadline)

    def freeze(self):
        frozen = set()
        while fresh := self.tree() - frozen:  # again, for what forked in the meantime
            _send(fresh, signal.SIGSTOP)
            frozen |= fresh

    def thaw(self):
        _send(self.tree(), signal.SIGCONT)

    def kill(self):
        self.freeze()  # or the last to die would have time to react
        wait_for(lambda: not _send(self.tree(), signal.SIGKILL), what=f"{self.log.stem} to die", every=0.01)
        self.wait()

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        if not self.closed:
            if self._popen:
                self.kill()
            with suppress(FileNotFoundError):
                self._last_output = self.output()
            self.closed = True


def clean_environment():
    """This process's variables, less those that would configure Horolog."""
    ours = ("HOROLOG_", "CELERY_", "FLOWER_", "DJANGO_")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def lives(process):
    """Whether a psutil process still runs. A zombie does not, even if no init reaps it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _bears(pid, mark):
    if sys.platform != "linux":
        return psutil.Process(pid).environ().get(MARK) == mark
    with io.FileIO(f"/proc/{pid}/environ") as variables:  # psutil would spend its time parsing them
        return f"{MARK}={mark}".encode() in variables.read()


def _send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    return processes


@atexit.register
def _close_all():
    for process in reversed(Process.recent):
        process.close()
