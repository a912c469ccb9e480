"""Horolog in other Django projects, from the built wheel."""
