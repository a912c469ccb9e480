from importlib import import_module

import pytest

from scheduling.definitions import KEYS, KINDS, JobDefinition, versions
from scheduling.models import Job, Revision, revision


def test_every_key_says_what_it_needs_and_affects():
    assert list(KEYS) == list(JobDefinition.model_fields)


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_has_the_functions_that_its_traits_call_for(name):
    kind, module = KINDS[name], import_module(f"workers.kinds.{name}")
    assert hasattr(module, "program" if kind.is_program else "run")
    assert hasattr(module, "abort") == kind.has_session


def test_an_old_definition_passes_each_later_step_once(monkeypatch):
    def rename(section, keys):
        return {"shell": keys.pop("command")} | keys

    monkeypatch.setattr(versions, "STEPS", [*versions.STEPS, rename])
    today = versions.dump(JobDefinition(shell="true"))
    for stored in ({"command": "true"}, {"version": today["version"] - 1, "command": "true"}, today):
        assert versions.load(JobDefinition, stored).stored() == {"shell": "true"}


def test_a_definition_from_a_later_release_is_not_guessed_at():
    assert "it has version 99" in versions.load(JobDefinition, {"version": 99, "shell": "true"}).problem


def test_a_file_leaves_a_job_of_an_older_version_as_it_is(quick_stage, monkeypatch):
    text = '[jobs.j]\nshell = "true"\nreplace = false'
    quick_stage.apply(text)
    digest = quick_stage.job("j").revision_id
    monkeypatch.setattr(versions, "STEPS", [*versions.STEPS, lambda section, keys: keys])
    revision._cache.clear()
    assert "1 unchanged" in quick_stage.apply(text)
    assert (Job.objects.get().revision_id, Revision.objects.count()) == (digest, 1)
