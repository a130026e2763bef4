"""Experiment files: reading, checking and planning. Nothing here imports a framework."""
