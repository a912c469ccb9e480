"""Other schedulers' jobs, translated into a job file. Translating changes nothing, here or there."""
