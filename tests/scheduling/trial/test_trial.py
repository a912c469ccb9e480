from contextlib import contextmanager

import pytest

from scheduling.engine.core import gates
from scheduling.engine.work import gaps, lookup, recovery, turns
from scheduling.engine.work.overdue import Judge
from scheduling.operations import candidates
from tests.scheduling.conftest import staging
from tests.scheduling.trial.player import Player

MINUTES = 60


def pytest_generate_tests(metafunc):
    if metafunc.function is test_each_piece_of_work_is_accounted_for:
        seeds = range(*map(int, metafunc.config.getoption("seeds").split(":")))
        metafunc.parametrize("seed", seeds, ids="seed{}".format)


@pytest.fixture(autouse=True)
def _someone_to_tell(settings):
    settings.HOROLOG_ALERTS = "ops@example.com"


def test_each_piece_of_work_is_accounted_for(stage, seed, record_property):
    (player := Player(stage, seed)).play(MINUTES)
    record_property("tally", dict(player.tally, pieces=len(player.model.pieces)))


def only_open_work_is_left_out(job, due, standing, again):
    return "it is open" if standing.status == "open" else ""


def by_todays_schedule(job, first, last, most):
    return list(lookup.todays(job).between(first, last))


#: Each rule, what stands in for it, what the model then says, and a seed that soon shows it.
MUTATIONS = {
    "done work is left out": (candidates, "_left_out", only_open_work_is_left_out, "again unasked", 0),
    "the past is read": (lookup, "past_due_times", by_todays_schedule, "is no due time|are no work", 6),
    "due times go next": (turns, "OWN", (*turns.OWN, "backfill", "person", "one_off"), "gave way", 7),
    "requests wait": (gates, "_outlasts_a_pause", lambda run, job: False, "was dropped|neither done", 1),
    "skips are gaps": (gaps, "after_planning", lambda tx, passed: None, "neither done", 0),
    "gaps are told": (Judge, "old_gap", lambda judge, job: None, "nobody was told", 3),
    "gaps keep incidents": (recovery, "_has_gap", lambda job: False, "nobody was told", 0),
    "incidents close": (recovery, "is_over", lambda incident, job, judge: False, "has no gap", 0),
}


@pytest.mark.parametrize("rule", MUTATIONS)
def test_the_model_notices_a_rule_that_is_taken_out(make_cluster, redis_server, monkeypatch, rule):
    owner, name, stand_in, complaint, first_seed = MUTATIONS[rule]
    monkeypatch.setattr(owner, name, stand_in)

    def play():
        for seed in range(first_seed, first_seed + 25):
            with contextmanager(staging)(make_cluster, "sqlite", redis_server) as stage:
                Player(stage, seed).play(MINUTES)

    with pytest.raises(AssertionError, match=complaint):
        play()
