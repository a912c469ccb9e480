"""The fault harness and the tests that break real processes. Try `python -m tests.faults --help`.

witness      what the jobs do: they keep a journal of their own, which owes nothing to Horolog
workload     the jobs, chains and orders of a trial, and their due times by plain arithmetic
injection    the faults, and the seeded plan of them
harness      one trial: start, break, heal, drain, gather the evidence
checker      compares the journal with the rules and the run table
staging      for the tests that stage one fault each
"""
