"""Numba code. It is kept in one folder because one digest guards all of its cache."""
