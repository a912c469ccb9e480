"""The admin's filters and pictures.

They only read, and never import `admin`, since Django loads them in projects that have none.
"""
