"""Users' own PyMC, Bambi and NumPyro models, as studies and adapters."""
