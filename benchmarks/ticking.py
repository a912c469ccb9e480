"""Jobs that are due every second, and how late their first line runs."""

from collections import Counter

from benchmarks import jobs, stock
from benchmarks.bench import expect
from tests.rig.cluster import Cluster
from tests.rig.waiting import wait_for


def store(count: int, mode: str = "next") -> None:
    keys = {"python": "note", "schedule": "every 1s", "mode": mode}
    stock.store({f"tick-{number}": keys | {"params": {"number": number}} for number in range(count)})


def lateness(cluster: Cluster, count: int, seconds: range) -> list[float]:
    """For each of the `count` jobs at each of these due times, which must all have run exactly once."""

    def moved_on() -> bool:
        return (
            len({start.name for start in jobs.starts(cluster.folder, "tick-") if start.due >= seconds[-1]})
            == count
        )

    wait_for(moved_on, what="every job's last run", every=0.5)
    starts = [start for start in jobs.starts(cluster.folder, "tick-") if int(start.due) in seconds]
    times = Counter(Counter((start.name, start.due) for start in starts).values())
    expect("due times, by how often they ran", dict(times), {1: count * len(seconds)})
    return [start.at - start.due for start in starts]
