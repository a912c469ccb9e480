import math

from prometheus_client.parser import text_string_to_metric_families

from scheduling.monitoring import metrics
from tests.scheduling.support import end, job, pass_hours, report_nodes, run_once, start


def scrape(caller):
    """Each sample under its name and its labels' values, which are in the order of the labels' names."""
    families = text_string_to_metric_families(caller.client.get("/metrics").text)
    return {
        (sample.name.removeprefix("horolog_"), *dict(sorted(sample.labels.items())).values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_lateness_durations_outcomes_backlog_and_beats_age(root, clock):
    assert scrape(root)["beat_age_seconds",] == math.inf
    report_nodes()
    odd = 'say "hi" \\ {x}'
    quick, slow, _ = (job(name, schedule="0 1 * * *") for name in ("quick", odd, "waiting"))
    pass_hours(clock, 1)
    for which, late, lasts, state in ((quick, 2, 1, "succeeded"), (slow, 4, 30, "failed")):
        clock.shift(late)
        run = start(which)
        clock.shift(lasts)
        end(run, state)

    found = scrape(root)
    assert [found["run_lateness_seconds", "default", quantile] for quantile in ("0.5", "1")] == [2, 7]
    assert [found["run_duration_seconds", "default", quantile] for quantile in ("0.5", "1")] == [1, 30]
    assert [found["run_outcomes", state] for state in ("succeeded", "failed", "lost")] == [1, 1, 0]
    assert found["backlog",] == found["queue_length", "default"] == found["needs_person", "stopped"] == 1
    assert found["job_failures", odd, ""] == 1
    assert 0 <= found["beat_age_seconds",] < 60
    clock.shift(metrics.WINDOW)
    assert scrape(root)["run_outcomes", "failed"] == 0


def test_series_and_rows_read_are_capped_and_the_caps_show(root, clock, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_JOBS", 2)
    monkeypatch.setattr(metrics, "MOST_RUNS", 2)
    for number in range(3):
        run_once(job(f"job {number}"))
        clock.shift(10)
    found = scrape(root)
    assert sum(key[0] == "job_failures" for key in found) == 2
    assert (found["jobs_omitted",], found["run_outcomes", "succeeded"], found["window_seconds",]) == (
        1,
        2,
        20,
    )
