"""When a calibration that was given no number of simulations looks at its fits, and stops."""

from scipy.special import bdtr, bdtrc

TOLERATED_TROUBLE = 0.05  # the share of fits that may fail, or not converge
_SURELY_MORE, _SURELY_UNDER_TWICE = 0.01, 0.05


def has_too_much_trouble(troubled: int, fits: int) -> bool:
    return troubled > TOLERATED_TROUBLE * fits


def has_surely_too_much_trouble(troubled: int, fits: int) -> bool:
    return bool(bdtrc(troubled - 1, fits, TOLERATED_TROUBLE) < _SURELY_MORE)


def has_surely_little_trouble(troubled: int, fits: int) -> bool:
    """Few fits can't show that it is under the tolerated share, but can rule out twice that."""
    return bool(bdtr(troubled, fits, 2 * TOLERATED_TROUBLE) < _SURELY_UNDER_TWICE)
