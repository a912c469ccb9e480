"""Races between callers, on PostgreSQL. `tests.rig.lock_order` checks the order of locks in every test."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import product

import pytest
from django.db import connection, transaction
from django.utils import timezone

from scheduling import catalog, engine, operations, orders
from scheduling.db import sql
from scheduling.definitions import Bundle, ChainDefinition, Entry
from scheduling.engine.core import locking
from scheduling.errors import ConflictError
from scheduling.models import Chain, Job, Order, Replacement, Run
from scheduling.operations import work
from tests.rig.waiting import DEADLINE, wait_for
from tests.scheduling import support
from tests.scheduling.api.support import Caller
from tests.scheduling.engine.test_one_offs import caller_in_a_transaction

CHAINS = """
    [jobs]
    a = { shell = "true", order = true }
    b = { shell = "true", order = true }
    [chains]
    a.steps = [{ job = "a" }]
    b.steps = [{ job = "b" }]
"""


def someone_waits_for_a_lock():
    own = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
    return sql.execute(f"{own} AND wait_event_type = 'Lock'")


def side_by_side(work, *arguments):
    def call(argument):
        try:
            return work(argument)
        finally:
            connection.close()

    with ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(call, arguments))


def test_the_check_notices_locks_out_of_order(quick_stage):
    quick_stage.apply(CHAINS)
    with engine.transaction(timezone.now()):
        locking.lock_job(quick_stage.job("b").pk)
        with pytest.raises(AssertionError, match="is locked after"):
            locking.lock_job(quick_stage.job("a").pk)


def test_callers_that_add_orders_in_their_own_transactions_hold_up_nobody(pg_cluster):
    def add(chains):
        with transaction.atomic():
            for chain in chains:
                orders.add(chain)
                together.wait(DEADLINE)

    pg_cluster.apply(CHAINS)
    together = threading.Barrier(3)
    side_by_side(add, "ab", "ba", "ab")
    assert (Order.objects.count(), len(pg_cluster.runs(state="queued"))) == (6, 2)


@pytest.mark.parametrize("second_id", ["1", "2"], ids=["the same orders", "other orders"])
def test_callers_that_replace_orders_under_way_in_opposite_sequence_both_succeed(pg_cluster, second_id):
    def replace(named):
        with transaction.atomic():
            for chain, name in named:
                orders.add(chain, name, params={"new": True})
                together.wait(DEADLINE)

    pg_cluster.apply(CHAINS)
    for chain, name in product("ab", {"1", second_id}):
        orders.add(chain, name)
    together = threading.Barrier(2)
    side_by_side(replace, [("a", "1"), ("b", "1")], [("b", second_id), ("a", second_id)])
    live = pg_cluster.runs(finished_at=None)
    assert [run.params for run in live] == [{"new": True}] * Order.objects.count()
    assert not Replacement.objects.exists()


@pytest.mark.parametrize("meanwhile", ["the caller dies", "a step begins", "a rollback"])
def test_a_replacement_that_found_its_order_locked_counts_if_and_when_it_commits(pg_cluster, meanwhile):
    def replace(_):
        with transaction.atomic():
            orders.add("a", "1", params={"new": True})
            connection.run_on_commit.clear()
            transaction.set_rollback(meanwhile == "a rollback")

    pg_cluster.apply(CHAINS)
    orders.add("a", "1")
    with transaction.atomic():
        job = locking.lock_job(pg_cluster.jobs()["a"].pk)
        side_by_side(replace, None)
    if meanwhile == "a step begins":
        support.end(support.start(job))
    else:
        support.tick()
    [run] = pg_cluster.runs(finished_at=None)
    assert run.params == ({} if meanwhile == "a rollback" else {"new": True})


def test_callers_that_add_one_id_at_once_leave_one_order(pg_cluster):
    pg_cluster.apply(CHAINS)
    for number in range(10):
        side_by_side(lambda name: orders.add("a", name), *[str(number)] * 3)
    assert Order.objects.count() == len(pg_cluster.runs(finished_at=None)) == 10


def test_an_order_whose_chain_changed_while_it_was_added_is_suspended(quick_stage):
    quick_stage.apply(CHAINS)
    orders.add("a")
    Chain.objects.filter(name="a").update(keys=Chain.objects.get(name="b").keys)
    assert quick_stage.work() == []
    assert "Its chain changed" in Order.objects.get(state="suspended").reason


def test_an_unchanged_calendar_of_a_recurring_order_locks_nothing_out_of_order(quick_stage):
    resources = "[classes.heavy]\n[calendars.closed]\ndates = [2027-12-24]\n"
    quick_stage.apply(resources + CHAINS)
    orders.add("a", schedule="FREQ=DAILY; EXCLUDE=closed")
    assert "3 unchanged" in quick_stage.apply(resources + '[jobs.b]\nshell = "true"\norder = true')


def test_of_two_requests_that_create_one_job_one_is_refused(pg_cluster):
    def create(shell):
        together.wait(DEADLINE)
        return Caller(secret).send("POST", "/api/jobs", {"name": name, "shell": shell}).status_code, shell

    secret, together = Caller.of(support.user("ada")).secret, threading.Barrier(2)
    for name in map(str, range(15)):
        (created, shell), (refused, _) = sorted(side_by_side(create, "one", "two"))
        assert (created, refused, Job.objects.get(name=name).definition.shell) == (201, 409, shell)


@pytest.mark.parametrize("verb", [work.mark_run_done, work.skip_run])
def test_a_failed_step_is_settled_only_after_a_caller_has_resumed_its_order(stage, verb):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time")
    stage.apply("""
        jobs.read = { shell = "true", order = true, stop_on_error = false }
        chains.feed.steps = [{ job = "read" }]
    """)
    order = orders.add("feed")
    [failed] = stage.work(state="failed")

    def settle():
        with closing(connection):
            verb(Run.objects.get(pk=failed.pk), stage.actor, "by hand")

    with ThreadPoolExecutor() as threads:
        with caller_in_a_transaction(lambda: orders.resume(order)):
            settled = threads.submit(settle)
            wait_for(someone_waits_for_a_lock)
        settled.result()
    assert not Run.objects.live().exists()


def test_handing_a_chain_over_undoes_no_edit_of_its_job_that_commits_meanwhile(stage):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time")
    support.user("bob")
    stage.apply(CHAINS)
    entry = Entry.read(ChainDefinition, "a", {"steps": [{"job": "a"}], "owner": "bob"})

    def hand_over():
        with closing(connection):
            chains = [replace(entry, id=Chain.objects.get(name="a").pk)]
            catalog.apply(Bundle(chains=chains), stage.actor)

    with ThreadPoolExecutor() as threads:
        with caller_in_a_transaction(lambda: catalog.define("a", {"shell": "./edited", "order": True})):
            first_try = threads.submit(hand_over)
            wait_for(someone_waits_for_a_lock)
        with pytest.raises(ConflictError, match="Try again"):
            first_try.result()
        threads.submit(hand_over).result()
    job = Job.objects.get(name="a")
    assert (job.definition.shell, job.owner.username) == ("./edited", "bob")


@pytest.mark.parametrize("paused", ["job", "class"])
def test_a_held_job_whose_pause_runs_out_delays_no_other_class_and_loses_no_due_time(stage, paused):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time")
    stage.apply("""
        classes.heavy = {}
        jobs.held = { shell = "true", schedule = "every 10s", process_class = "heavy" }
        jobs.beside = { shell = "true", schedule = "every 10s", process_class = "heavy" }
        jobs.other = { shell = "true", schedule = "every 10s" }
    """)
    job = stage.job("held")
    if paused == "job":
        operations.pause(job, stage.actor, until=stage.time(5))
    else:
        operations.pause_class(job.process_class, stage.actor, until=stage.time(5))
    with caller_in_a_transaction(lambda: locking.lock_job(job.pk)):
        stage.tick(11)
        assert stage.history("other") == [(10, "queued", "", 1)]
    stage.tick(12)
    assert stage.history("held") == stage.history("beside") == [(10, "queued", "", 1)]
