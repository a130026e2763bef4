"""One file an implementation, which states the model in its own framework."""
