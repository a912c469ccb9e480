"""From the beginning of adding an order to the first line of an idle resident task's `process`."""

import random
import time
from collections.abc import Iterator
from statistics import median

from benchmarks import jobs
from benchmarks.bench import Bench, expect, start_horolog
from benchmarks.report import Row, under
from scheduling import orders
from scheduling.models import Order, OrderState
from tests.rig.cluster import Cluster
from tests.rig.waiting import wait_for

WORK = "An order, until an idle resident task's first line: median"
TASKS, ORDERS = 2, 20
JOB_FILE = f"""
[jobs.loader]
python = "resident"
order = true
min_tasks = {TASKS}
max_instances = {TASKS}

[chains.loading]
steps = [{{ job = "loader" }}]
"""


def run(bench: Bench) -> Iterator[Row]:
    with bench.cluster() as cluster:
        start_horolog(cluster, concurrency=TASKS + 1)
        cluster.apply(JOB_FILE)
        wait_for(lambda: len(jobs.starts(cluster.folder, "init")) >= TASKS, what="the tasks")
        count = bench.size(ORDERS)
        taken = bench.medians({WORK: lambda: median(_order(cluster) for _ in range(count))})[WORK]
        expect("initialisations", len(jobs.starts(cluster.folder, "init")), TASKS)
        expect("processed orders", len(jobs.starts(cluster.folder, "order-")), count * bench.repeats)
    yield under(WORK, taken, 0.25)


def _order(cluster: Cluster) -> float:
    time.sleep(random.uniform(0.05, 0.3))  # idle, and out of step with any polling
    began = time.time()
    order = orders.add("loading", f"order-{time.monotonic_ns()}")
    [start] = wait_for(lambda: jobs.starts(cluster.folder, f"{order.name} "), what="the order's step")
    wait_for(Order.objects.filter(pk=order.pk, state=OrderState.DONE).exists, what="the order's end")
    return start.at - began
