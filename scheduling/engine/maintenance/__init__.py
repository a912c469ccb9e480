"""Maintenance, and what calls for it or for a repair: a restored database, and a clock that has jumped."""
