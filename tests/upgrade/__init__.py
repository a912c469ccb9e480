"""Databases that released versions wrote, and the test that every later migration must pass with them.

Each folder is named after a release's commit. For each database it has a dump, and in JSON the answers that
the release itself gave. `record.py` writes such a folder, which is never edited afterwards.
"""
