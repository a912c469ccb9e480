"""What a pool process, its guard and the runner say to each other.

It touches neither the database nor Redis.
"""
