"""What runs in a pool process: it has a run admitted, watches it and has it settled.

It talks to the worker's writer and to its own guard. It runs no job's code itself.
"""
