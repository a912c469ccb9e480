"""HOROLOG_* variables as people write them, and what a command says when they are wrong."""

import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from zoneinfo import ZoneInfo

import httpx
import kombu
import pytest
from django.contrib.auth.models import User

from project import environment, home
from project.celery import app as celery_app
from tests.rig import forking
from tests.rig.cluster import ROOT
from tests.rig.processes import clean_environment
from tests.rig.servers import free_port

WITH_QUICK_HASHES = "from project.settings import *; PASSWORD_HASHERS = ['tests.rig.hashers.QuickHasher']"


@pytest.mark.parametrize(
    ("given", "for_redis_py", "for_kombu"),
    [
        ("redis://:p%40ss@db:7000/2", "redis://:p%40ss@db:7000/2", "redis://:p%40ss@db:7000/2"),
        ("rediss://db/0", "rediss://db/0", "rediss://db/0?ssl_cert_reqs=required"),
        ("unix:///run/r.sock?db=3", "unix:///run/r.sock?db=3", "redis+socket:///run/r.sock?virtual_host=3"),
        ("redis+socket:///r?virtual_host=3", "unix:///r?db=3", "redis+socket:///r?virtual_host=3"),
    ],
)
def test_a_redis_address_is_spelt_for_both_clients(given, for_redis_py, for_kombu):
    assert environment.redis_url(given) == for_redis_py
    assert environment.broker(for_redis_py)["CELERY_BROKER_URL"] == for_kombu


@pytest.mark.parametrize(("zone", "shown"), [("8", "+0800"), ("-10", "-1000"), ("Asia/Kolkata", "+0530")])
def test_the_admin_shows_times_with_east_positive(zone, shown):
    assert f"{datetime(2027, 1, 1, tzinfo=ZoneInfo(environment.django_zone(zone))):%z}" == shown


@pytest.mark.parametrize(
    ("parse", "value", "advice"),
    [
        (environment.database, "mysql://me:hunter2@db/x", "postgresql://"),
        (environment.database, "postgresql://me:hunter2/x@db/x", "percent-encode"),
        (environment.database, "sqlite:///relative.db", "absolute"),
        (environment.redis_url, "localhost:6379", "redis://"),
        (environment.redis_url, "redis://:hunter2@db/jobs", "database number"),
        (environment.web_address, "jobs.example.com", "https://"),
        (environment.login, "hunter2", "user:password"),
        (environment.django_zone, "Europe/Berlim", "Europe/Berlin"),
    ],
)
def test_a_bad_value_is_refused_without_echoing_a_password(monkeypatch, parse, value, advice):
    monkeypatch.setenv("HOROLOG_THING", value)
    with pytest.raises(SystemExit, match=f"^HOROLOG_THING: .*{advice}") as refusal:
        environment.read("HOROLOG_THING", parse)
    assert "hunter2" not in str(refusal.value)


def test_a_home_that_others_could_read_is_closed_and_a_shared_folder_is_refused(tmp_path):
    tmp_path.chmod(0o755)
    assert stat.S_IMODE(home.prepare(tmp_path).stat().st_mode) == 0o700
    tmp_path.chmod(0o1777)
    with pytest.raises(PermissionError, match="shared"):
        home.prepare(tmp_path)


def test_those_who_start_together_agree_on_a_generated_secret(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        (secret,) = set(pool.map(home.secret, [tmp_path / "key"] * 16))
    assert len(secret) >= 50
    assert [path.name for path in tmp_path.iterdir()] == ["key"]


@pytest.mark.skipif(not hasattr(kombu.Producer, "batch"), reason="this kombu has no batches")
def test_the_broker_settings_keep_batch_publishing_on(db):
    with celery_app.producer_or_acquire() as producer:
        assert producer.supports_batch_publish


def test_guessing_a_password_locks_out_that_user_only(client, admin_user, django_user_model):
    def log_in(username, password):
        return client.post("/admin/login/", {"username": username, "password": password}).status_code

    django_user_model.objects.create_superuser("other", password="password")
    assert [log_in("admin", "guess") for _ in range(5)] == [200, 200, 200, 200, 429]
    assert log_in("admin", "password") == 429
    assert log_in("other", "password") == 302


def manage(tmp_path, *args, **env):
    env = clean_environment() | {"HOROLOG_HOME": str(tmp_path)} | env
    return forking.run([sys.executable, ROOT / "manage.py", *args], env=env, cwd=ROOT)


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        ({}, "manage.py migrate"),
        ({"HOROLOG_DATABASE_URL": "postgresql://127.0.0.1:{port}/x"}, "Check HOROLOG_DATABASE_URL"),
        ({"HOROLOG_IMPORTS": "no_such_module"}, "HOROLOG_IMPORTS names"),
    ],
)
def test_a_command_that_cannot_work_says_why_in_one_line(tmp_path, env, advice):
    done = manage(
        tmp_path, "jobs", "list", **{name: text.format(port=free_port()) for name, text in env.items()}
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert advice in line


def test_another_projects_broker_in_the_environment_is_not_used(tmp_path):
    script = "from project.celery import app; print(app.conf.broker_read_url)"
    done = manage(tmp_path, "shell", "-v0", "-c", script, CELERY_BROKER_URL="memory://")
    assert done.stdout.startswith("redis+socket://")


def test_help_leads_with_our_commands(tmp_path):
    listed = [line.split()[0] for line in manage(tmp_path, "--help").stdout.splitlines() if line[:2] == "  "]
    assert {"up", "jobs", "runs"} <= set(listed)
    assert "migrate" not in listed


def test_a_public_https_address_is_an_allowed_host_with_secure_cookies(sqlite_cluster):
    web = sqlite_cluster.start_web(env={"HOROLOG_URL": "https://jobs.example.com/"})
    ours, foreign = (
        httpx.get(f"{web.url}/admin/login/", headers={"Host": host}, timeout=60)
        for host in ("jobs.example.com", "other.example.com")
    )
    assert "Secure" in ours.headers["set-cookie"]
    assert foreign.status_code == 400
    assert "Invalid HTTP_HOST" in web.output()  # the web process's errors reach its standard error


@pytest.mark.parametrize("proxies", [0, 1, 2])
def test_a_lock_out_holds_for_the_address_that_the_trusted_proxies_saw(sqlite_cluster, proxies):
    User.objects.create_superuser("ada", password=None)
    (sqlite_cluster.folder / "quick.py").write_text(WITH_QUICK_HASHES)
    web = sqlite_cluster.start_web(
        env={"HOROLOG_PROXY_COUNT": str(proxies), "DJANGO_SETTINGS_MODULE": "quick"}
    )

    def guess(forged, address):
        forwarded = ", ".join([*forged, *[address, "10.0.0.1"][:proxies]])
        with httpx.Client(base_url=web.url, headers={"X-Forwarded-For": forwarded}, timeout=60) as client:
            token = client.get("/admin/login/").cookies["csrftoken"]
            form = {"username": "ada", "password": "guess", "csrfmiddlewaretoken": token}
            return client.post("/admin/login/", data=form).status_code

    forgeries = [["192.0.2.1"], ["192.0.2.2", "192.0.2.3"], ["nonsense"], ["192.0.2.4"], ["192.0.2.5"]]
    assert [guess(forged, "198.51.100.1") for forged in forgeries] == [200, 200, 200, 200, 429]
    assert guess(["198.51.100.1"], "198.51.100.2") == (200 if proxies else 429)
