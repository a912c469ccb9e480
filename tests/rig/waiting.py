"""Wait for what should happen, instead of sleeping for as long as it usually takes."""

import time

DEADLINE = 60  # generous, as only a failing test waits this long


def wait_for(condition, deadline=DEADLINE, *, what=None, every=0.05):
    """Call `condition` until it returns something true, and return that. Fail after `deadline` seconds."""
    give_up = time.monotonic() + deadline
    while not (result := condition()):
        if time.monotonic() > give_up:
            raise AssertionError(f"waited {deadline} s for {what or condition}; last saw {result!r}")
        time.sleep(every)
    return result
