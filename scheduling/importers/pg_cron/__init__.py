"""pg_cron and LightDB's fork of it. A script or a live table gives rows, and rows become jobs."""
