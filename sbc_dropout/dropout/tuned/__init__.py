"""Our own samplers for the summed-out models: the mode search, tuned NUTS and the reference."""
