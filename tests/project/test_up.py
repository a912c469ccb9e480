"""`up`, from a first start with the demo to the ways it ends or refuses."""

import os
import pty
import re
import shutil
import signal
import socket
import sqlite3
import stat
import sys
from contextlib import closing, suppress

import httpx
import psutil
import pytest
from redis import Redis

from project import home
from tests.rig.cluster import ROOT
from tests.rig.processes import Process, clean_environment
from tests.rig.servers import free_port
from tests.rig.waiting import wait_for

NO_SHUTDOWN_WAIT = {"HOROLOG_SHUTDOWN_SECONDS": "0.1"}
SLEEPER = '[jobs.sleeper]\nschedule = "every 1s"\nshell = "sleep 600"'
ON_A_TERMINAL = """
import os, signal, sys
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup
os.login_tty(os.open(sys.argv[1], os.O_RDWR))
os.execv(sys.argv[2], sys.argv[2:])
"""
RUNS = "SELECT name, r.state FROM scheduling_run r JOIN scheduling_job j ON j.id = job_id"


class Up(Process):
    """As a newcomer runs it: nothing is configured but the home and two free ports."""

    def __init__(self, folder, *args, env=None, wrapper=()):
        self.home, port, flower_port = folder / "home", free_port(), free_port()
        self.admin, self.flower = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{flower_port}"
        flags = [f"--port={port}", f"--flower-port={flower_port}", "--concurrency=3"]
        super().__init__(
            [*wrapper, sys.executable, ROOT / "manage.py", "up", *flags, *args],
            folder / f"up{port}.log",
            env=clean_environment() | {"HOROLOG_HOME": str(self.home)} | (env or {}),
            ready_text="  Flower  http",
            cwd=folder,
        )

    def login(self, site):
        return re.search(rf"{site} .* user (\w+), password (\S+)", self.output()).groups()

    def query(self, sql):
        with closing(sqlite3.connect(self.home / "horolog.sqlite3", timeout=20)) as database, database:
            return database.execute(sql).fetchall()

    def part(self, word):
        children = [process for process in self.tree() if process.ppid() == self.pid]
        return next((process for process in children if word in process.cmdline()), None)


def refusal(up):
    with up:
        assert up.wait() != 0
        assert not up.tree()
        (line,) = up.output().splitlines()
        return line


class TestAFirstStart:
    @pytest.fixture(scope="class")
    @classmethod
    def up(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("up") / ("a deep folder, too long for a socket path " * 3).strip()
        folder.mkdir()
        for ours in ("project", "workers"):
            (folder / f"{ours}.py").write_text("raise SystemExit('the working directory replaced a package')")
        with Up(folder, "--demo-if-new", env=NO_SHUTDOWN_WAIT) as up:
            yield up.wait_ready()
            assert up.stop() == 0
            wait_for(lambda: not up.tree(), 5, what="TERM to leave no process")
        shutil.rmtree(home.redis_socket(up.home.resolve()).parent)

    def test_the_printed_password_opens_an_admin_that_has_its_styles(self, up):
        with httpx.Client(base_url=up.admin, follow_redirects=True, timeout=60) as browser:
            login_page = browser.get("/")
            username, password = up.login("Admin")
            form = {"username": username, "password": password}
            page = browser.post(
                login_page.url, data=form | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]}
            )
            assert "Log out" in page.text
            styles = re.findall(r'href="([^"]+\.css)"', page.text)
            assert {browser.get(style).headers["content-type"].split(";")[0] for style in styles} == {
                "text/css"
            }

    def test_flower_shows_runs_under_their_jobs_names_only_after_a_login(self, up):
        def fetch(path, **options):
            return httpx.get(up.flower + path, timeout=60, **options)

        for path in ("/api/tasks", "/metrics"):
            wait_for(lambda path=path: "demo-" in fetch(path, auth=up.login("Flower")).text, every=0.25)
            assert fetch(path).status_code == 401
            assert "demo-" not in fetch(path).text

    def test_everything_listens_on_loopback_and_the_secrets_are_private(self, up):
        sockets = [found for process in up.tree() for found in process.net_connections("tcp")]
        assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}
        modes = [
            stat.S_IMODE((up.home / name).stat().st_mode) for name in (".", "secret-key", "flower-login")
        ]
        assert modes == [0o700, 0o600, 0o600]

    def test_a_second_up_on_the_same_home_is_refused(self, up):
        assert "already runs" in refusal(Up(up.home.parent))

    def test_a_part_that_dies_is_started_again(self, up):
        up.part("gunicorn").kill()
        wait_for(lambda: "web ended by signal 9" in up.output())

        def serves():
            with suppress(httpx.TransportError):
                return up.part("gunicorn") and httpx.get(f"{up.admin}/admin/login/").is_success

        wait_for(serves, every=0.25)

    def test_calendar_cron_and_python_jobs_run(self, up):
        wanted = {(f"demo-{name}", "succeeded") for name in ("heartbeat", "greeting", "free-space")}
        wait_for(lambda: wanted <= set(up.query(RUNS)), every=0.25)

    def test_redis_listens_again_after_a_clean_up_of_its_socket(self, up):
        shutil.rmtree((path := home.redis_socket(up.home.resolve())).parent)
        wait_for(path.exists)
        with Redis(unix_socket_path=str(path)) as client:
            assert client.ping()


@pytest.mark.parametrize("ending", ["ctrl-c", "closed terminal"])
def test_ending_interrupts_the_running_job_sends_its_alert_and_leaves_no_process(
    sqlite_cluster, tmp_path, web, ending
):
    sqlite_cluster.apply(SLEEPER)
    env = {"HOROLOG_DATABASE_URL": sqlite_cluster.database_url, **NO_SHUTDOWN_WAIT}
    env["HOROLOG_ALERTS"] = f"json://{web.address}/ops"
    screen, terminal = pty.openpty()
    wrapper = (
        [sys.executable, "-c", ON_A_TERMINAL, os.ttyname(terminal)] if ending == "closed terminal" else []
    )
    with (
        os.fdopen(screen, "rb") as window,
        os.fdopen(terminal),
        Up(tmp_path, "--demo-if-new", env=env, wrapper=wrapper) as up,
    ):
        wait_for(lambda: "sleep" in map(name_of, up.tree()), every=0.25)
        (run,) = sqlite_cluster.runs("sleeper", state="running")

        if ending == "closed terminal":
            window.close()
        else:
            os.killpg(up.pid, signal.SIGINT)

        assert up.wait() == 0
        wait_for(lambda: not up.tree(), 5)
        assert "Traceback" not in up.output()
    run.refresh_from_db()
    assert run.state == "interrupted"
    assert [request.json()["title"] for request in web.at("/ops")] == [
        f"Horolog: sleeper was interrupted in run {run.pk}"
    ]
    assert {name: job.state for name, job in sqlite_cluster.jobs().items()} == {"sleeper": "active"}


def name_of(process):
    with suppress(psutil.Error):
        return process.name()


def test_a_taken_port_is_named_with_the_flag_that_changes_it(tmp_path):
    with socket.create_server(("127.0.0.1", port := free_port())):
        line = refusal(Up(tmp_path, f"--flower-port={port}"))
    assert f"port {port}" in line
    assert "--flower-port" in line


def test_a_missing_redis_gets_advice(tmp_path):
    assert "apt-get install redis-server" in refusal(Up(tmp_path, env={"PATH": str(tmp_path)}))


def test_a_configured_redis_that_is_down_gets_advice(tmp_path):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    line = refusal(Up(tmp_path, env={"HOROLOG_REDIS_URL": url}))
    assert "HOROLOG_REDIS_URL" in line
    assert "hunter2" not in line
