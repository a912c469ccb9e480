"""The peers' job: like Horolog's in `benchmarks.jobs`, it notes when its first line ran."""

import os
import subprocess
import time
from pathlib import Path

#: With this variable set, the job runs `SCRIPT`, as Horolog's shell jobs do.
BY_SHELL = "BENCHMARK_BY_SHELL"
SCRIPT = 'exec date "+{} {} %s.%N" >> starts'


def note(number: int, due: float) -> None:
    if BY_SHELL in os.environ:
        subprocess.run(
            ["/bin/sh", "-c", SCRIPT.format(f"job-{number}", due)], check=True, capture_output=True
        )
        return
    at = time.time()
    with Path("starts").open("a") as file:
        file.write(f"job-{number} {due} {at}\n")
