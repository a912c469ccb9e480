"""Job files: TOML in, as a bundle for `scheduling.catalog`, and the stored definitions out again."""
