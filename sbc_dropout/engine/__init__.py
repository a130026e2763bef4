"""Seeds, workers and the store. Nothing here knows a subject."""
