import pytest
from django.core.management import CommandError

from scheduling.models import Job
from tests.scheduling.files.support import SAMPLES, SAVINGS, jobs, write
from tests.scheduling.importers.support import import_and_apply


@pytest.fixture
def imported(tmp_path):
    return lambda text, source="crontab": jobs("import", source, write(tmp_path / "tab", text))


def test_the_sample_keeps_crons_variables_zones_and_defaults(db, tmp_path):
    printed = import_and_apply(tmp_path, "crontab", SAMPLES / "user.crontab", "--timezone", "Asia/Tokyo")
    first, _, dump, cat, reboot = Job.objects.order_by("pk")
    job = first.definition
    assert (job.schedule, job.timezone, job.shell) == ("00 06 * * 7", "Asia/Tokyo", 'echo "$GREETING"')
    assert (job.interpreter, job.env["GREETING"], job.alert) == (
        "/bin/bash",
        "two words",
        ("ops@example.com",),
    )
    assert (job.mode, job.cap, job.catch_up, job.time_limit) == ("fixed", 1000, "none", None)
    assert not job.stop_on_error
    assert not job.fail_on_error_log
    assert (dump.definition.timezone, dump.definition.shell) == ("Europe/Berlin", "echo dump-$(date +%F)")
    assert (cat.definition.shell, cat.definition.stdin) == ("cat", "first line\nsecond line\n")
    assert (reboot.state, reboot.next_due_at) == ("paused", None)
    assert "user.crontab:11: Written without its schedule '@reboot'" in printed.err
    assert "runs as the worker's user" in printed.err
    assert "Due at 06:00, on Sunday (Asia/Tokyo)\n    Next: Sun " in printed.err


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_crontab_gives_the_same_jobs_however_it_was_saved(tmp_path, saving):
    clean = b"MAILTO=ops@example.com\nCITY = 'K\xc3\xb6ln' \n# Gr\xc3\xb6\xc3\x9fe\n 05\t6  * * 7\tdu -s\n"
    (tmp_path / "tab").write_bytes(SAVINGS[saving](clean))
    job = jobs("import", "crontab", tmp_path / "tab").jobs["tab-du"]
    assert (job["title"], job["schedule"], job["shell"]) == ("Größe", "05 6 * * 7", "du -s")
    assert (job["env"]["CITY"], job["alert"]) == ("Köln", ["ops@example.com"])


@pytest.mark.parametrize(
    ("written", "command", "stdin"),
    [
        (r"date +\%F", "date +%F", None),
        ("date +%F", "date +", "F\n"),
        (r"printf 'a\n' \\%b\%c%d%", r"printf 'a\n' \\", "b%c\nd\n"),
        ("A=1 run # kept", "A=1 run # kept", None),
    ],
)
def test_percent_signs_and_backslashes_mean_what_they_do_in_cron(imported, written, command, stdin):
    [job] = imported(f"* * * * * {written}").jobs.values()
    assert (job["shell"], job.get("stdin")) == (command, stdin)


def test_variables_apply_only_to_the_lines_below_them(imported):
    printed = imported('@daily a\nMAILTO=root,b@example.com\nHOME=/srv\n@daily b\nMAILTO=""\n@daily c')
    assert [job.get("alert") for job in printed.jobs.values()] == [None, ["b@example.com"], None]
    assert [job["cwd"] for job in printed.jobs.values()] == ["~", "/srv", "/srv"]
    assert "'root' is not a full mail address" in printed.err


def test_a_system_folder_has_a_user_column_and_skips_what_cron_skips(tmp_path):
    write(tmp_path / "php", "09,39 * * * * www-data cd /srv && /usr/lib/php/sessionclean\n@daily /bin/lost")
    write(tmp_path / "php.dpkg-old", "* * * * * root old")
    printed = jobs("import", "system-crontab", tmp_path)
    assert {name: job["shell"] for name, job in printed.jobs.items()} == {
        "php-sessionclean": "cd /srv && /usr/lib/php/sessionclean"
    }
    assert "php:1: Cron ran this as www-data. Here it runs as the worker's user." in printed.err
    assert "php:2: '/bin/lost' has no user column" in printed.err
    assert printed.err.endswith("2 left out.\n")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("0 3 * * * root /usr/bin/backup", "import as system-crontab"),
        ("0 0 3 * * * backup", "sixth field"),
        ("0 22-2 * * * backup", "cannot run backwards"),
        ("0 0 30 2 * backup", "no due time"),
        ("{{minute}} 3 * * * backup", "minute field"),
        ("CRON_TZ=Europe/Berlinn\n0 3 * * * backup", "Europe/Berlin"),
    ],
)
def test_an_entry_that_would_behave_otherwise_is_applied_paused(db, tmp_path, line, reason):
    import_and_apply(tmp_path, "crontab", write(tmp_path / "tab", line))
    job = Job.objects.get()
    assert job.state == "paused"
    assert reason in job.reason


def test_a_line_that_is_no_entry_is_reported_and_a_file_without_any_is_refused(imported):
    assert "tab:2: '0 3 * * backup' is neither" in imported("@daily a\n0 3 * * backup").err
    with pytest.raises(CommandError, match="Found no crontab job"):
        imported("# nothing\n")
