"""One file a sampler, and one registry. Only workers import the samplers themselves."""
