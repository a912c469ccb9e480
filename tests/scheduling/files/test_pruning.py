"""What `--prune` compares with, and what a job is like when it comes back."""

import shutil
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

from scheduling import operations, orders
from scheduling.models import Chain, Job, Order
from tests.scheduling.files.support import jobs, stored, write
from tests.scheduling.support import OPERATOR, user

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def release(tmp_path):
    def make(folder, names, file="all.toml"):
        text = "".join(f'[jobs.{name}]\nshell = "true"\nreplace = false\n' for name in names.split())
        return write(tmp_path / folder / file, text).parent

    return make


def live():
    return " ".join(Job.objects.filter(retired_at=None).order_by("name").values_list("name", flat=True))


@pytest.mark.parametrize("is_deleted", [False, True], ids=["kept", "deleted"])
@pytest.mark.parametrize("file", ["", "all.toml"], ids=["folder", "file"])
@pytest.mark.parametrize(("old", "new"), [("build-101", "build-102"), ("blue", "green")])
def test_prune_follows_a_folder_that_has_moved(release, old, new, file, is_deleted):
    jobs("apply", release("shop/jobs", "theirs"))
    jobs("apply", (first := release(f"{old}/jobs", "backup bill")) / file)
    if is_deleted:
        shutil.rmtree(first)
    assert "1 retired" in jobs("apply", release(f"{new}/jobs", "backup billing") / file, "--prune").out
    assert live() == "backup billing theirs"


def test_prune_follows_a_link_to_each_release(release, tmp_path):
    for folder, name in (("ant", "bill"), ("bee", "billing")):
        release(f"{folder}/jobs", name)
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(folder)
        jobs("apply", "current/jobs", "--prune")
    assert live() == "billing"


def test_a_later_prune_finds_the_jobs_of_a_deleted_file_of_an_earlier_release(release):
    release("build-1", "old", "old.toml")
    jobs("apply", first := release("build-1", "backup bill"))
    jobs("apply", second := release("build-2", "backup bill"))
    shutil.rmtree(first)
    assert live() == "backup bill old"
    jobs("apply", second, "--prune")
    assert live() == "backup bill"


def test_jobs_that_an_earlier_horolog_left_in_several_releases_are_pruned(release, tmp_path):
    """It stored paths with their links resolved, and followed no folder."""
    jobs("apply", release("scratch", "backup first second third"))
    for number, name in enumerate(["first", "second", "third"]):
        folder = release(f"releases/{number}", f"backup {name}")
        Job.objects.filter(name__in=["backup", name]).update(source=folder / "all.toml")
    (tmp_path / "current").symlink_to(folder)
    jobs("apply", "current", "--prune")
    assert live() == "backup third"


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_prune_refuses_if_it_cannot_tell_whether_a_folder_has_moved(release, flags):
    jobs("apply", release("tenant-1", "bill"))
    with pytest.raises(CommandError, match=r"cannot tell .*tenant-1, which defined bill\..*--source NAME"):
        jobs("apply", second := release("tenant-2", "billing"), "--prune", *flags)
    assert live() == "bill"
    assert "Those go on running" in jobs("apply", second, "--prune", "--source", "second").err
    assert live() == "bill billing"


def test_a_job_that_moves_to_another_team_takes_no_other_job_along(release, tmp_path):
    jobs("apply", release("sales", "bill report"))
    release("sales", "report")
    jobs("apply", write(tmp_path / "finance" / "all.toml", 'jobs.bill.shell = "true"').parent, "--prune")
    assert live() == "bill report"


def test_teams_that_share_a_base_file_do_not_prune_each_other(tmp_path):
    write(tmp_path / "common.toml", 'jobs.one.shell = "true"\njobs.two.shell = "true"')
    for team in ("sales", "finance", "sales"):
        file = write(tmp_path / team / "all.toml", f'base = "../common.toml"\njobs.{team}.shell = "true"')
        jobs("apply", file.parent, "--prune")
    assert live() == "finance one sales two"


def test_a_named_source_is_pruned_wherever_its_files_are_and_apart_from_others(release):
    jobs("apply", release("build-1", "backup old"))
    jobs("apply", release("build-2", "backup bill"), "--source", "shop", "--prune")
    jobs("apply", release("build-2", "theirs"), "--source", "blog", "--prune")
    assert live() == "backup bill theirs"
    elsewhere = release("somewhere/else", "backup billing", "renamed.toml")
    for forgotten_or_misspelt in ([], ["--source", "shpo"]):
        with pytest.raises(CommandError, match="were applied with --source shop"):
            jobs("apply", elsewhere, "--prune", *forgotten_or_misspelt)
    jobs("apply", elsewhere, "--source", "shop", "--prune")
    assert live() == "backup billing theirs"
    with pytest.raises(CommandError, match="source"):
        jobs("apply", elsewhere, "--source", "", "--prune")


@pytest.mark.parametrize("left", ["", "a", "x y z"])
def test_retiring_most_of_a_source_takes_force(release, left):
    jobs("apply", release("jobs", "a b c"))
    with pytest.raises(CommandError, match=r"would retire . of the 3 definitions .*b, c\. .*add --force"):
        jobs("apply", release("jobs", left), "--prune")
    assert live() == "a b c"
    jobs("apply", "jobs", "--prune", "--force")
    assert live() == left


@pytest.mark.parametrize(("hours", "state"), [(None, "paused"), (3, "paused"), (1, "active")])
def test_a_pause_outlasts_being_pruned_by_mistake(release, time_machine, hours, state):
    jobs("apply", release("jobs", "backup purge"))
    until = hours and timezone.now() + timedelta(hours=hours)
    operations.pause(stored("purge"), OPERATOR, "dangerous", until)
    jobs("apply", release("jobs", "backup"), "--prune")
    time_machine.move_to(timezone.now() + timedelta(hours=2))
    printed = jobs("apply", release("jobs", "backup purge")).out
    job = stored("purge")
    assert (job.state, job.paused_until) == (state, until if state == "paused" else None)
    assert ("it stays paused" in printed) == ("dangerous" in job.reason) == (state == "paused")


def test_a_stop_outlasts_being_pruned_by_mistake(release):
    jobs("apply", release("jobs", "backup purge"))
    Job.objects.filter(name="purge").update(state="stopped", reason="run 1 failed.")
    jobs("apply", release("jobs", "backup"), "--prune")
    assert "it stays stopped" in jobs("apply", release("jobs", "backup purge")).out
    assert stored("purge").state == "stopped"


def test_the_output_says_the_state_when_paused_changes_and_the_state_does_not(tmp_path):
    def apply(keys):
        return jobs("apply", write(tmp_path / "a.toml", f'[jobs.purge]\nshell = "true"\n{keys}')).out

    assert "stays" not in apply('paused = "unchecked"')
    assert "it stays paused until it is resumed" in apply("")
    apply('paused = "unchecked"')
    operations.resume(stored("purge"), OPERATOR)
    assert "it stays active" in apply('paused = "dangerous"')
    assert stored("purge").state == "active"


CHAIN = 'jobs.load = { shell = "true", order = true }\nchains.feed.steps = [{ job = "load" }]\n'


@pytest.mark.parametrize("flags", [[], ["--source", "shop"]], ids=["moved", "named"])
def test_a_renamed_order_or_watching_chain_does_not_work_under_both_names(tmp_path, flags):
    for number, name in enumerate(["old", "new"]):
        folder = tmp_path / f"build-{number}"
        write(folder / "a.toml", CHAIN + 'jobs.other.shell = "true"')
        write(folder / "b.toml", f'orders.feed.{name}.schedule = "@daily"')
        write(folder / "c.toml", f'chains.{name} = {{ steps = [{{ job = "load" }}], watch = "/in" }}')
        jobs("apply", folder, "--prune", *flags)
    assert [order.name for order in Order.objects.all()] == ["new"]
    assert [chain.name for chain in Chain.objects.all() if chain.definition.watch] == ["new"]
    assert "0 changed, 0 retired" in jobs("apply", folder, "--prune", *flags).out


def test_pruning_a_suspended_order_takes_force(tmp_path):
    jobs("apply", file := write(tmp_path / "a.toml", CHAIN + 'orders.feed.nightly.schedule = "@daily"'))
    orders.suspend(Order.objects.get())
    with pytest.raises(CommandError, match=r"'feed/nightly': .* is suspended at load\. .*--force"):
        jobs("apply", write(file, CHAIN), "--prune")
    assert "- order feed/nightly" in jobs("apply", file, "--prune", "--force").out
    assert not Order.objects.exists()


def test_an_order_stays_when_its_file_hands_the_chain_over(tmp_path):
    for owner in ("ada", "bob"):
        user(owner)
        text = f"""
            jobs."{owner}/load" = {{ shell = "true", order = true }}
            chains."{owner}/feed".steps = [{{ job = "load" }}]
            orders."{owner}/feed".nightly.schedule = "@daily"
        """
        assert "0 retired" in jobs("apply", write(tmp_path / "a.toml", text), "--prune").out
    assert Order.objects.get().chain.owner_name == "bob"
