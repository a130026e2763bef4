"""Simulation-based calibration, from its settings to its page."""
