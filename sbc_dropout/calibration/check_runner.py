"""The density check in a worker: blocks of simulations, probed and tallied."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched, compress
from typing import NamedTuple

import numpy as np

from sbc_dropout.calibration.plan import BLOCK, CheckJob
from sbc_dropout.calibration.sharing import shared_study, shared_target
from sbc_dropout.core import limits
from sbc_dropout.core.errors import InputError, SetupError, describe
from sbc_dropout.core.naming import variable_of
from sbc_dropout.core.protocols import Slice, Term, Termwise
from sbc_dropout.core.records import Array, Simulation, Tally
from sbc_dropout.engine import reads
from sbc_dropout.engine.fit import CheckedBlock, FailedFit, Fit
from sbc_dropout.engine.orders import Repeat
from sbc_dropout.stats import gains
from sbc_dropout.stats.balance import Design
from sbc_dropout.stats.density_check import judge_density
from sbc_dropout.stats.steps import pilot_size

_LOOKS = 12  # simulations that show which terms depend on what
_FEWEST_USABLE = 24
_TOGETHER = 125  # simulations that an accelerator scores at once
_MOST_REJECTED = 0.005  # Beyond that share, the truths no longer follow the prior.


class _UnavailableError(Exception):
    """The model is no worse for it, but its density can't be checked."""


class _Probed(NamedTuple):
    number: int
    simulation: Simulation
    at: Slice
    offsets: Array


class _Pair(NamedTuple):
    simulation: Simulation
    at: Slice
    usable: bool
    impossible: tuple[str, ...]  # the parameters or terms that rule it out
    tally: Array | None = None


class _Pilot(NamedTuple):
    design: Design | None
    tally: Tally  # with all that the blocks share


class CheckRunner:
    batch = 1

    def __init__(self, job: CheckJob) -> None:
        if job.has_user_code:
            reads.watch()
        self._job = job = replace(job, study=shared_study(job.study))
        self._first = job.simulate(0)  # A broken study stops the run here.
        try:
            self._pilot = self._learn()
        except _UnavailableError as reason:
            self._pilot = _Pilot(None, Tally(unavailable=str(reason)))

    @cached_property
    def _density(self) -> Termwise:
        job = self._job
        target = shared_target(job.state, job.study, job.settings)
        if target.rebuild:
            raise _UnavailableError(
                "the model is built anew from each data set. Data that reach it only as pm.Data, "
                "or through JAX, would avoid that"
            )
        shapes, truth = target.model.signature.shapes, self._first.truth
        if lacking := [x for x in shapes if x not in truth or truth[x].shape != shapes[x]]:
            raise _UnavailableError(f"the simulations have no value for its '{lacking[0]}'")
        if sum(truth[name].size for name in shapes) > limits.CHECKED_PARAMETERS:
            raise _UnavailableError(f"it has over {limits.CHECKED_PARAMETERS:,} parameters")
        try:
            return target.model.termwise(target, self._first)
        except InputError as error:
            raise _UnavailableError(str(error).rstrip(".")) from None

    @cached_property
    def _pilot_size(self) -> int:
        return pilot_size(len(self._density.coordinates))

    def _pairs(self, indices: range, design: Design | None = None) -> Iterator[_Pair]:
        """Those with no place in the model come first in each batch."""
        density = self._density
        for batch in batched(indices, _TOGETHER if density.evaluate_many else 1, strict=False):
            probed = []
            for index in batch:
                at = density.at(simulation := self._job.simulate(index))
                if np.isfinite(at.origin).all():
                    offsets = design.offsets(index, at) if design else 0 * at.origin[None]
                    probed.append(_Probed(index, simulation, at, offsets))
                else:  # An infinite one is on its bound, by rounding.
                    outside = (
                        x.variable for x in compress(density.coordinates, np.isnan(at.origin))
                    )
                    yield _Pair(simulation, at, False, tuple(dict.fromkeys(outside)))
            points = [each.at.origin + each.offsets for each in probed]
            if density.evaluate_many:
                found = density.evaluate_many([each.simulation for each in probed], points)
            else:
                found = [each.at.evaluate(x) for each, x in zip(probed, points, strict=True)]
            yield from map(partial(self._weigh, design), probed, found, strict=True)

    def _weigh(self, design: Design | None, probed: _Probed, values: Array) -> _Pair:
        index, simulation, at, offsets = probed
        ruling = [
            term.variable or term.name
            for term, value in zip(self._density.terms, values[0], strict=True)
            if not value > -np.inf
        ]
        usable = bool(np.isfinite(values[0]).all())
        tally = design.tally(index, at.origin, offsets, values) if design and usable else None
        return _Pair(simulation, at, usable, tuple(ruling), tally)

    def _learn(self) -> _Pilot:
        density, origin = self._density, self._job.study.origin
        if origin.datasets is not None and origin.datasets < 2 * self._pilot_size:
            raise _UnavailableError(f"it needs {2 * self._pilot_size:,} data sets or more")
        pairs = list(self._pairs(range(self._pilot_size)))
        usable = [pair for pair in pairs if pair.usable]
        variables = dict.fromkeys((each.variable for each in density.coordinates), ())
        if len(usable) < _FEWEST_USABLE:
            return _Pilot(None, Tally(terms=dict(variables)))
        slices = [pair.at for pair in usable]
        rejected = sum(pair.simulation.rejected for pair in pairs) / len(pairs)
        prior = _find_prior(density.terms, slices[:_LOOKS])
        prior &= origin.from_prior and rejected <= _MOST_REJECTED
        design = Design(density, slices, prior, self._find_unbounded(usable[0]))
        numbers = sum(map(np.size, self._first.data.values())) / len(self._first.data)
        return _Pilot(
            design,
            Tally(
                probes=design.probes,
                terms={x: self._entered_by(x, design, slices[:_LOOKS]) for x in variables},
                prior=tuple(x.name for x, its in zip(density.terms, prior, strict=True) if its),
                cost=design.evaluations * (numbers + len(density.coordinates)),
                mismatched=self._find_mismatches([pair.simulation for pair in usable[:_LOOKS]]),
                error=origin.error,
                may_be_filtered=origin.may_be_filtered,
            ),
        )

    def _find_mismatches(self, simulations: Sequence[Simulation]) -> dict[str, float]:
        """The model's deterministics against the generator's, or the study's model's."""
        job = self._job
        target = shared_target(job.state, job.study, job.settings)
        signature, counts = target.model.signature, Counter[str]()
        names = tuple(x for x in signature.deterministics if x not in signature.on_request)
        if not (names and (simulations[0].recorded or "model" in job.settings.options)):
            return {}
        for truth, data, _, recorded in simulations:
            point, given = (
                {x: np.asarray(v)[None] for x, v in y.items()} for y in (truth, recorded)
            )
            own = target.model.record(point, target.encode(data), names)
            expected, found = (job.study.record(point, data, each) for each in (given, own))
            differing = (x for x in expected if not np.allclose(found[x], expected[x], 1e-4, 1e-6))
            counts.update(dict.fromkeys(map(variable_of, differing), 1))
        return {x: n / len(simulations) for x, n in counts.items() if n > len(simulations) / 4}

    def _find_unbounded(self, pair: _Pair) -> Array:
        """A mask of the continuous coordinates that are their parameters' own values."""
        truth = pair.simulation.truth
        return np.array(
            [
                not each.discrete and np.isclose(truth[each.variable], x, 1e-9, 0).any()
                for each, x in zip(self._density.coordinates, pair.at.origin, strict=True)
            ]
        )

    def _block(self, variable: str) -> Array:
        return np.flatnonzero([each.variable == variable for each in self._density.coordinates])

    def _entered_by(self, name: str, design: Design, slices: Sequence[Slice]) -> tuple[str, ...]:
        step, block = np.zeros(design.lengths.size), self._block(name)
        sizes = design.lengths[block] * np.linspace(1, 2, block.size)
        step[block] = np.ceil(sizes) if self._density.coordinates[block[0]].discrete else sizes
        values = np.array([at.evaluate(at.origin + np.outer((0, 1, -1), step)) for at in slices])
        moved = np.isfinite(values) & ~np.isclose(values, values[:, :1], rtol=1e-12, atol=0)
        entered = zip(self._density.terms, moved.any(axis=(0, 1)), strict=True)
        return tuple(term.name for term, its in entered if its)

    def run(self, indices: Sequence[int]) -> list[Fit]:
        blocks: list[Fit] = []
        for index in indices:
            start = time.perf_counter()
            try:
                tally = self._tally(index)
            except SetupError:
                raise
            except InputError as error:  # The fits will meet it too, and count it.
                tally = Tally(unavailable=describe(error).rstrip("."))
            blocks.append(CheckedBlock(index, time.perf_counter() - start, tally))
        return blocks

    def _tally(self, block: int) -> Tally:
        design, tally = self._pilot
        if tally.unavailable:
            return tally
        first, count = self._pilot_size + block * BLOCK, self._job.study.origin.datasets
        indices = range(first, min(first + BLOCK, count or first + BLOCK))
        sums = design.blank() if design else tally.sums
        impossible = Counter[str]()
        slices: list[Slice] = []
        left_out = 0
        for pair in self._pairs(indices, design):
            impossible.update(pair.impossible)
            left_out += not pair.usable
            if pair.tally is not None:
                sums[: len(pair.tally)] += pair.tally
                slices += [pair.at] * (len(slices) < gains.SIMULATIONS)
        tally = replace(
            tally, simulations=len(indices), left_out=left_out, impossible=impossible, sums=sums
        )
        return self._with_gains(tally, design, slices) if design and block == 0 else tally

    def _with_gains(self, tally: Tally, design: Design, slices: Sequence[Slice]) -> Tally:
        symptoms = judge_density([tally]).symptoms
        blocks = {x.probe.variable: self._block(x.probe.variable) for x in symptoms}
        if len(blocks) < 2:
            return tally
        whole = np.array([each.discrete for each in self._density.coordinates])
        return replace(tally, gains=gains.find_gains(slices, blocks, design.lengths, whole))

    def repeat(self, stored: Fit) -> Repeat:
        assert isinstance(stored, CheckedBlock)
        old, new = stored.tally, self._tally(stored.simulation)
        fields = "probes", "unavailable", "impossible", "mismatched"
        same = all(getattr(old, name) == getattr(new, name) for name in fields)
        return Repeat.SAME if same and np.allclose(old.sums, new.sums) else Repeat.CHANGED

    def explain(self, fit: FailedFit) -> FailedFit:
        return fit


def _find_prior(terms: Sequence[Term], slices: Sequence[Slice]) -> Array:
    """A mask of the terms that are the truths' own distribution. None, if that is in doubt."""
    own = np.array([at.evaluate(at.origin[None])[0] for at in slices])
    others = np.array([at.evaluate(slices[0].origin[None])[0] for at in slices])
    free_of_data = np.isclose(others, others[0], rtol=1e-12, atol=0).all(axis=0)
    kinds = np.array([term.kind for term in terms])
    declared = np.isin(kinds, ("prior", "improper"))
    potentials = (kinds == "potential") & free_of_data
    # Beside proper priors, a potential that is no constraint may be the likelihood's normaliser.
    in_doubt = (potentials & own.any(axis=0)).any() and "improper" not in kinds
    return (declared | potentials) & (free_of_data[declared].all() and not in_doubt)
