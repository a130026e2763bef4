"""A survey's own responses: fitting the drop-out models, comparing and checking them."""
