"""Users' own models, compared on their own data."""
