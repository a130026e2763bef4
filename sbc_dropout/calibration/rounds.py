"""How many simulations an approach gets, round by round, when the user gives no number."""

FEWEST = 30  # meet a fault in a tenth of the prior 19 times in 20
CAP = 1000
TO_ILLUSTRATE = 10  # fits, where the density check has given the verdict
TO_LOCATE = 100  # fits, at most, to find the region of an occasional fault
PAIRS_FOR_OUTLIERS = 250  # where a few pairs are far apart, and more would tell why
_LOOKS = (FEWEST, 50, 100, 250, 500, CAP)


def plan_looks(fewest: int, cap: int) -> tuple[int, ...]:
    """The numbers of simulations after which it may stop."""
    later = (*_LOOKS, *(CAP * 2**k for k in range(1, 10)))
    return tuple(sorted({min(fewest, cap), *(n for n in later if fewest < n < cap), cap}))
