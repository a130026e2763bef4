"""Models fitted to real data and ranked: users' own and the drop-out models alike."""
