"""A watched folder, as two workers that look by turns see it."""

import os
import threading
import time

import pytest
from django.db import connection

from scheduling import catalog, orders
from scheduling.access.audit import Actor
from scheduling.catalog import arrivals
from scheduling.definitions import Bundle, ChainDefinition, Entry
from scheduling.errors import InvalidError
from scheduling.models import Chain, Incident, Job, Order
from tests.rig.cluster import wait_for
from tests.scheduling.support import end, job, start, user
from workers.main import folders
from workers.main.folders import Folder


@pytest.fixture
def inbox(cluster):
    (folder := cluster.folder / "in").mkdir()
    cluster.apply(f"""
        jobs.read = {{ shell = "true", order = true }}
        chains.feed.steps = [{{ job = "read" }}]
        chains.feed.watch = {{ folder = "{folder}", pattern = "*.csv", settle = 0 }}
    """)
    return folder


def look(*watchers):
    """By default a worker that has just started looks."""
    for watcher in watchers or [Folder(Chain.objects.get())]:
        watcher.look()
    return [os.path.basename(order.params["file"]) for order in Order.objects.order_by("pk")]  # noqa: PTH119


def work(state="succeeded"):
    end(start(Job.objects.get()), state)


def move_back(aside, file):
    """A file's times come from a coarse clock, which has to pass the present first."""
    now = time.time_ns()
    wait_for(lambda: aside.rename(file).stat().st_ctime_ns > now or not file.rename(aside))


def test_a_file_makes_one_order_for_each_content_and_each_delivery(inbox):
    both = [Folder(Chain.objects.get()) for _ in range(2)]
    name = "a $(touch x) 'b'\n<i>ü.csv"
    for ignored in (".hidden.csv", "half.csv.part"):
        (inbox / ignored).write_text("1")
    (inbox / "folder.csv").mkdir()
    (file := inbox / name).write_text("1")
    assert look(*both) == look() == [name]
    work()
    os.utime(file, (5, 5))
    assert look(*both) == [name]
    file.write_text("2")
    os.utime(file, (5, 5))
    assert look(*both) == [name] * 2
    work()
    file.unlink()
    look(*both)
    file.write_text("2")
    assert look(*both) == look() == [name] * 3


@pytest.mark.parametrize(("is_processed", "expected"), [(True, 2), (False, 1)])
def test_a_file_that_is_moved_back_makes_a_new_order_if_it_was_processed(inbox, is_processed, expected):
    watcher = Folder(Chain.objects.get())
    (file := inbox / "a.csv").write_text("1")
    look(watcher)
    if is_processed:
        work()
    aside = file.rename(inbox.parent / "done.csv")
    look(watcher)
    move_back(aside, file)
    assert look(watcher) == look() == ["a.csv"] * expected


def test_a_file_that_its_orders_last_step_moves_back_makes_no_further_order(inbox):
    (file := inbox / "a.csv").write_text("1")
    look(watcher := Folder(Chain.objects.get()))
    run = start(Job.objects.get())
    aside = file.rename(inbox.parent / "in-work.csv")
    look(watcher)
    move_back(aside, file)
    end(run)
    assert look(watcher) == look() == ["a.csv"]


def test_the_same_content_that_is_delivered_again_while_its_order_runs_makes_a_new_order(inbox):
    (file := inbox / "go.csv").touch()
    os.utime(file, (5, 5))
    look(watcher := Folder(Chain.objects.get()))
    start(Job.objects.get())
    file.unlink()
    look(watcher)
    file.touch()
    assert look(watcher) == look() == ["go.csv"] * 2


@pytest.mark.parametrize("text", ["mended", "old, and more"])
@pytest.mark.parametrize("held", ["waiting", "suspended", "failed once"])
def test_a_file_that_is_replaced_while_its_order_waits_keeps_that_order(inbox, text, held):
    (file := inbox / "a.csv").write_text("old")
    look()
    if held == "suspended":
        orders.suspend(Order.objects.get())
    elif held == "failed once":
        work("failed")
    file.write_text(text)
    assert look() == ["a.csv"]
    assert not Incident.objects.exclude(order=None).exists()


def test_an_order_that_starts_while_the_replaced_file_settles_is_the_only_one(inbox):
    (file := inbox / "a.csv").write_text("old")
    look(watcher := Folder(Chain.objects.get()))
    file.write_text("mended")
    watch, watcher.watch = watcher.watch, watcher.watch.model_copy(update={"settle": 3600})
    look(watcher)
    watcher._seen = {path: seen._replace(since=seen.since - 60) for path, seen in watcher._seen.items()}
    work()
    watcher.watch = watch
    assert look(watcher) == look() == ["a.csv"]


def test_an_upload_that_stalls_with_the_file_open_is_waited_for(inbox, monkeypatch):
    watcher, path = Folder(Chain.objects.get()), inbox / "a.csv"
    with path.open("w") as upload:
        print("half", file=upload, flush=True)
        assert (look(watcher), watcher.fault) == ([], "")
        monkeypatch.setattr(folders, "STALLED_SECONDS", 0)
        assert look(watcher) == []
        assert f"the process {os.getpid()} has it open" in watcher.fault
    with path.open():
        assert (look(watcher), watcher.fault) == (["a.csv"], "")


@pytest.mark.parametrize("ends_first", [True, False], ids=["done", "running"])
def test_a_file_that_grows_after_it_was_taken_fails_its_order_and_gets_another(inbox, ends_first):
    (file := inbox / "a.csv").write_text("half")
    look(watcher := Folder(Chain.objects.get()))
    run = start(Job.objects.get())
    if ends_first:
        end(run)
    with file.open("a") as upload:
        print(", and the rest", end="", file=upload, flush=True)
        assert look(watcher) == ["a.csv"]
    if not ends_first:
        end(run)
    assert "grew from 4 to 18 bytes" in Incident.objects.needing_a_person().get().message
    look(watcher)
    work()
    assert [order.state for order in Order.objects.order_by("pk")] == ["failed", "done"]
    assert Incident.objects.needing_a_person().get().raised == 1


def test_a_longer_file_that_is_renamed_over_a_processed_one_is_a_new_delivery(inbox):
    (file := inbox / "a.csv").write_text("monday")
    look()
    work()
    (longer := inbox / ".part").write_text("monday, tuesday")
    longer.rename(file)
    assert (look(), Incident.objects.count()) == (["a.csv"] * 2, 0)


def test_workers_that_look_at_once_make_one_order_for_each_file(inbox):
    for number in range(120):
        (inbox / f"{number}.csv").write_text("same")
    together = threading.Barrier(3)

    def look_with_the_others(watcher):
        together.wait()
        watcher.look()
        connection.close()

    threads = [
        threading.Thread(target=look_with_the_others, args=[Folder(Chain.objects.get())]) for _ in range(3)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert Order.objects.count() == len(set(look())) == 120


def test_a_worker_that_was_slow_does_not_bring_back_the_old_content(inbox, monkeypatch):
    (file := inbox / "a.csv").write_text("old")
    held = []
    with monkeypatch.context() as patch:
        patch.setattr(arrivals, "take", lambda chain, sightings: held.extend(sightings))
        look()
    file.write_text("newer")
    look()
    arrivals.take(Chain.objects.get(), held)
    assert look() == ["a.csv"]


def test_a_file_that_still_grows_waits(inbox, monkeypatch):
    watcher, now = Folder(Chain.objects.get()), [0]
    watcher.watch = watcher.watch.model_copy(update={"settle": 5})
    monkeypatch.setattr(folders, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    for now[0], text in ((0, "1"), (4, "12"), (8, None)):
        if text:
            (inbox / "a.csv").write_text(text)
        assert look(watcher) == []
    now[0] = 9
    assert look(watcher) == ["a.csv"]


def test_what_cannot_be_taken_is_named_and_holds_up_no_other_file(inbox, monkeypatch):
    (inbox / os.fsdecode(b"caf\xe9.csv")).write_text("1")
    (inbox / "good.csv").write_text("1")
    watcher = Folder(Chain.objects.get())
    assert look(watcher) == ["good.csv"]
    assert watcher.fault.endswith("its name is not UTF-8. Rename it.")
    monkeypatch.setattr(folders, "MOST_ENTRIES", 1)
    watcher.look()
    assert "it has more than 1 entries" in watcher.fault


def test_watching_needs_the_right_to_define_shell_jobs(db):
    ada = user("ada", ["add_chain", "view_job"])
    job("read", order=True, owner="ada")
    entry = Entry.read(ChainDefinition, "feed", {"steps": [{"job": "read"}], "watch": "/etc"})
    with pytest.raises(InvalidError, match="needs the permission to define shell jobs"):
        catalog.apply(Bundle(chains=[entry]), Actor.of(ada, "admin"))
