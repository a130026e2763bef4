"""One file an approach. Each has `prepare(study, settings)` and is imported only in workers."""
