"""The files that runs write, each with the text that marks it as ours."""

from sbc_dropout.engine.folder import SIGNATURE

PAGE, SUMMARY, RECIPES = "index.html", "summary.json", "replay.pickle"
RANK_COLUMNS = (
    *("approach", "simulation", "quantity", "truth", "mean", "sd"),
    *("rank", "max_rank", "pit", "rhat", "ess_bulk"),
)
FIT_COLUMNS = ("approach", "simulation", "status", "seconds", "divergences", "error")

REPORT_FILES = dict.fromkeys((PAGE, SUMMARY), SIGNATURE)
CALIBRATION_FILES = REPORT_FILES | {
    RECIPES: SIGNATURE,
    "ranks.csv": ",".join(RANK_COLUMNS),
    "fits.csv": ",".join(FIT_COLUMNS),
}
COMPARISON_FILES = REPORT_FILES | dict.fromkeys(("posterior.nc", "posteriors.nc"), SIGNATURE)
