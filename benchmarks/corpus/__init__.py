"""Correct models of kinds that others published, each written afresh in the style of its source."""
