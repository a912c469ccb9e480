"""The rules of the engine's layout that import-linter cannot see."""

import re
from pathlib import Path

import pytest
from django.db import transaction
from django.utils import timezone

from scheduling import engine
from scheduling.models import Job, Run
from tests.scheduling.support import job

ROOT = Path(__file__).parents[3]
ENGINE = ROOT / "scheduling/engine"


def test_code_outside_the_engine_uses_a_transaction_only_for_its_time_and_the_audit_trail():
    sources = [path for package in ("scheduling", "workers") for path in (ROOT / package).rglob("*.py")]
    outside = [path for path in sources if ENGINE not in path.parents and "forecast" not in path.parts]
    used = {name for path in outside for name in re.findall(r"\btx\.(\w+)", path.read_text())}
    assert used == {"now", "record", "with_id"}


@pytest.mark.parametrize("feature", ["after", "residents", "maintenance", "orders", "approvals"])
def test_few_modules_of_the_core_call_a_feature(feature):
    core = (ENGINE / "core").glob("*.py")
    assert 0 < sum(f"scheduling.engine.{feature}" in path.read_text() for path in core) <= 4


def test_no_query_reads_rows_that_a_transaction_has_yet_to_write(stage):
    backup = job()
    with engine.transaction(timezone.now()) as tx:
        tx.set(locked := engine.lock_job(backup.pk), title="new")
        assert Job.objects.get().title == "new"
        run = tx.create(locked, "person", tx.now)
        assert Job.objects.filter(runs__state="pending").exists()
        tx.set(run, message="kept")
        with transaction.atomic():
            Run.objects.get()
            transaction.set_rollback(True)
        assert Run.objects.get().message == "kept"
