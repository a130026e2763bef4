"""The largest inputs that we accept. Each is checked before any work starts."""

RESPONDENTS = 10_000_000
SIMULATIONS = 1_000_000
PAGES = 200
ITEMS = 10_000
CHAINS = 64
DRAWS = 100_000
APPROACHES = 50
WORKERS = 1024
NAME_LENGTH = 80
EXPERIMENT_BYTES = 256_000
EXPERIMENT_NODES = 50_000
DATA_BYTES = 2_000_000_000
CELL_CHARACTERS = 10_000_000
GROUPS = 20
CHECKED_PARAMETERS = 1000  # A larger model is not refused, but its density goes unchecked.
# Nor is a larger data set, but the store keeps only what it takes to make it again.
STORED_NUMBERS = 100_000  # that change between simulations
STORED_TABLE = 5_000_000  # in all
