"""Beat with 100,000 stored jobs of which none is due, against 100.

Start-up lasts from the spawn to the first tick. CPU is counted over one round of Beat's periodic chores, and
memory is the resident size at the end of it.
"""

import time
from collections.abc import Iterator
from functools import partial

import psutil

from benchmarks import stock
from benchmarks.bench import Bench, cpu_seconds, expect, start_beat, wait_for_node
from benchmarks.report import Row, growth, megabytes, of_a_core, under
from scheduling.models import Node, Run

WARMING_SECONDS, WATCHED_SECONDS = 2, 10


def run(bench: Bench) -> Iterator[Row]:
    sizes = bench.size(100), bench.size(100_000)
    few, many = bench.medians(
        {f"idle, {jobs:,} jobs": partial(_idle, bench, jobs) for jobs in sizes}
    ).values()
    work, base = f"{sizes[1]:,} jobs, none due", f"{sizes[0]:,} jobs"
    yield growth(f"{work}: Beat's start-up", many["start"], base, few["start"], 1.3)
    yield growth(f"{work}: Beat's memory", many["memory"], base, few["memory"], 1.3, megabytes)
    yield under(f"{work}: Beat's CPU", many["cpu"], 0.02, of_a_core)
    yield Row(f"{work}: the servers' CPU", of_a_core(many["servers"]), f"{base}: {of_a_core(few['servers'])}")


def _idle(bench: Bench, jobs: int) -> dict[str, float]:
    with bench.cluster(stock.template(bench, jobs, sqlite=False)) as cluster:
        began = time.perf_counter()
        beat = start_beat(cluster)
        wait_for_node(Node.Role.BEAT)
        start = time.perf_counter() - began
        time.sleep(WARMING_SECONDS)
        own, servers = cpu_seconds(beat), cpu_seconds(bench.postgres, cluster.redis)
        time.sleep(watched := bench.size(WATCHED_SECONDS))
        figures = {
            "start": start,
            "cpu": (cpu_seconds(beat) - own) / watched,
            "servers": (cpu_seconds(bench.postgres, cluster.redis) - servers) / watched,
            "memory": psutil.Process(beat.pid).memory_info().rss,
        }
        expect("whether Beat lives, and its runs", (beat.alive, Run.objects.count()), (True, 0))
        return figures
