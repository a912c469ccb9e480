"""Answers about the installation and its jobs, and the periodic checks that open incidents from them."""
