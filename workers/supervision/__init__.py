"""Runs user code in child processes that cannot outlive their deadline, their lease or their worker.

The guard touches neither the database nor Redis, so no outage holds up a deadline.

pool process                  talks to the database and to Redis, and may block on them
  guard                       does neither; enforces deadlines, collects output, reaps descendants
    shell, or Python runner   the job, in a session of its own
  backstop                    a few lines of sh that kill the job if the guard itself is killed
"""
