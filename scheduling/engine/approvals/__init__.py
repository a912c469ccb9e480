"""Jobs with `approvers`: the gate that holds a run, and the requests that people decide."""
