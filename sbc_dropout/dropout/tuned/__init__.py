"""Our own samplers for the summed-out models: the mode search, the tuned sampler and the reference."""
