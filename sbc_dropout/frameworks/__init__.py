"""One file a framework: its models as simulators and log densities."""
