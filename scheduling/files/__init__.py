"""Job files: TOML in, as a bundle for the catalog, and the stored definitions out again.

It reads the disk and the database, and stores nothing itself.
"""
