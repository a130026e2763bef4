"""How often a fault in one region of the prior is located, and how often a region is made up.

python -m benchmarks.locating

Each repeat is a default run of a conjugate regression, in rounds and with an exact reference, with
ten more true parameters that have nothing to do with the fault.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
from scipy import stats

from benchmarks import planted
from benchmarks.timing import row
from sbc_dropout.calibration import rounds
from sbc_dropout.calibration.diagnosis import diagnose_fits
from sbc_dropout.core.threads import WORKER_ENVIRONMENT
from sbc_dropout.engine.fit import FailedFit, ScoredFit
from sbc_dropout.stats.density_check import DensityFinding
from sbc_dropout.stats.evidence import Reference, Stages
from sbc_dropout.stats.scores import COLUMNS
from sbc_dropout.stats.verdicts import judge

POOL, IDLE = 3000, [f"idle{k}" for k in range(10)]
SHIFTS = {"1 SD off": "shift of 1 SD", "30 SD off": "shift of 30 SD"}


@cache
def _pool(fault):
    """The same truths and data, whatever the fault."""
    return planted.fit_all(POOL, fault, np.random.default_rng(0))


def experiment(kind, share, selective, rng):
    """`kind` of trouble strikes a `share` of the fits: those with the lowest slopes, or any."""
    right, wrong = _pool(None), _pool(SHIFTS.get(kind))
    truths = right.ranks["truth"].to_numpy().reshape(POOL, -1)
    struck = truths[:, 1] < stats.norm.ppf(share) if selective else rng.random(POOL) < share
    order, looks = rng.permutation(POOL), rounds.plan_looks(rounds.FEWEST, rounds.CAP)
    idle = rng.normal(size=(POOL, len(IDLE)))
    for count in looks:
        chosen = np.sort(order[:count])
        failed = struck[chosen] & (kind == "fails")
        unconverged = struck[chosen] & (kind == "does not converge")
        ranks, pairs = (_mixed(right[k], wrong[k], struck, chosen[~failed]) for k in (0, 2))
        pairs = pairs[pairs["simulation"].isin(order[:100])]
        scores = dict(
            zip(
                chosen[~failed],
                ranks[list(COLUMNS)].to_numpy().reshape(-1, 3, len(COLUMNS)),
                strict=True,
            )
        )
        fits = [
            _fit(k, scores.get(k), truths[k], idle[k], bad)
            for k, bad in zip(chosen, unconverged, strict=True)
        ]
        circumstances = dict(zip(planted.NAMES, truths[chosen].T, strict=True))
        evidence = planted.evidence_of(
            ranks, failed=failed, unconverged=unconverged.sum(), circumstances=circumstances
        )
        stages = Stages(len(looks), True, DensityFinding(detectable_shift=0.11))
        judgement = judge(evidence, Reference(pairs, vouched=0.11), stages)
        found = diagnose_fits(fits, evidence, judgement, pairs)
        if judgement.is_sure and not (found.is_worth_more_fits and count < rounds.TO_LOCATE):
            break
    return judgement.verdict, found.trouble, count


def _mixed(right, wrong, struck, chosen):
    rows = right["simulation"].isin(chosen)
    return right[rows].mask(
        struck[right["simulation"][rows]][:, None].repeat(right.shape[1], 1), wrong[rows]
    )


def _fit(index, scores, truths, idle, unconverged):
    others = dict(zip(IDLE, idle, strict=True))
    if scores is None:
        return FailedFit(
            index, 0, "", circumstances=dict(zip(planted.NAMES, truths, strict=True)) | others
        )
    shapes, rhat = dict.fromkeys(planted.NAMES[:2], ()), 1.2 if unconverged else 1.0
    plain = None, (), False, 0, {}, others, scores, scores[:, :0]
    return ScoredFit(index, 0, planted.NAMES, shapes, not unconverged, rhat, *plain)


CASES = [
    *(
        (kind, share, True, 200)
        for kind in ("fails", "does not converge", *SHIFTS)
        for share in (0.1, 0.2)
    ),
    *(
        (kind, share, False, 300)
        for kind, share in (
            ("is right", 0),
            ("fails", 0.1),
            ("does not converge", 0.1),
            ("30 SD off", 0.1),
        )
    ),
]


def run_case(index):
    kind, share, selective, repeats = CASES[index]
    ends = [
        experiment(kind, share, selective, np.random.default_rng([index, k]))
        for k in range(repeats)
    ]
    verdicts, troubles, counts = zip(*ends, strict=True)
    named = [x for x in troubles if x]
    right = sum(x.covariate == "slope" and not x.above for x in named)
    return (
        f"{kind} in {share:.0%}, {'at the lowest slopes' if selective else 'at random'}",
        f"{repeats} repeats",
        f"faithful {verdicts.count('faithful') / repeats:.1%}",
        f"a region named {len(named) / repeats:.1%}",
        f"low slopes named {right / repeats:.1%}",
        f"median {np.median(counts):.0f} fits",
    )


if __name__ == "__main__":
    os.environ.update(WORKER_ENVIRONMENT)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for cells in pool.map(run_case, range(len(CASES))):
            row(*cells)
