"""Our own samplers for the summed-out models, and the mode search that starts them."""
