"""Answers about the installation and its jobs: health, metrics and why a job did not run.

It changes no job, run or order; Beats and workers only report themselves here.
"""
