"""One module for each case. Its `run` takes the `Bench` and yields rows of the table."""
