"""Figures, pages and exports. They read results and compute none."""
