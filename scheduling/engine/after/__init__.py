"""Jobs that come `after` others: what a run waits for, and its release when that has succeeded."""
