"""The rule engine beside cronsim and croniter. `benchmarks.rules` has its own sizes, repeats and targets."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.bench import Bench, expect
from benchmarks.report import Row
from tests.rig.cluster import ROOT


def run(bench: Bench) -> Iterator[Row]:
    if not bench.with_peers:
        return
    # In a process of its own, as the other cases have filled this one's caches.
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.rules"], cwd=ROOT, capture_output=True, text=True
    )
    expect("its errors", done.stderr, "")
    figures = "<br>".join(line.strip() for line in done.stdout.splitlines()[1:-1])
    target = "as fast as cronsim, twice croniter; an old start at most 1.5"
    yield Row("The rule engine", figures, target=target, holds=done.returncode == 0)
