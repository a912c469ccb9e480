"""The peers' job: like Horolog's in `benchmarks.jobs`, it notes when its first line ran."""

import time
from pathlib import Path


def note(number: int, due: float) -> None:
    at = time.time()
    with Path("starts").open("a") as file:
        file.write(f"job-{number} {due} {at}\n")
