"""Read a trial's randomization from the frame, and check that the data could have come from it."""

from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.data import Data
from tmlepy.core.nuisance import TREATMENT, Known, Learned
from tmlepy.designs.sampling import Sampling
from tmlepy.designs.schemes import Blocks
from tmlepy.errors import Note, TmlepyError
from tmlepy.inputs.columns import as_levels, combinations
from tmlepy.inputs.designs import SCHEMES, Randomized
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.frame import normalized
from tmlepy.inputs.known import known, read_known
from tmlepy.lazy import special
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.record import record

# A p-value that no real randomization gives.
IMPOSSIBLE = 1e-6
# The p-value above which strata have one allocation, without and with balancing.
# Blocks keep a stratum far closer to its shares than a coin does, on which the test is based.
UNBALANCED = 0.01
ALIKE = (0.001, 0.5)
# No two allocations in use are closer than this, so a smaller spread is unfinished blocks.
LEAST_DIFFERENCE = 0.04
# Where some people's chance of an arm is smaller, the design itself can leave them without support.
FAIR_CHANCE = 0.05


@record
class Trial:
    """`unit` numbers what was randomized, and `group` the units that could have swapped arms.

    If the allocation was `uniform`, the same for everyone, the arms compare as they are.
    """

    design: Randomized
    allocation: Known | Learned
    uniform: bool
    unit: Ints
    group: Ints

    @property
    def note(self) -> str:
        design, clusters = self.design, self.unit.max() + 1 < len(self.unit)
        how = f"in matched pairs of {design.pairs}" if design.pairs else f"({design.scheme})"
        strata = f" within strata of {' and '.join(design.strata)}" if design.strata else ""
        scheme = how if design.pairs else f"by {design.scheme} randomization"
        return Note(
            f"{'Clusters were randomized' if clusters else 'Randomized'} {how}{strata}.",
            f"{'Clusters were' if clusters else 'Treatment was'} "
            f"{'randomized' if design.pairs else 'assigned'} "
            f"{scheme.replace('minimization randomization', 'minimization')}{strata}.",
        )


def read_trial(encoded: EncodedData) -> EncodedData:
    """Add any trial, and the variance that its randomization calls for."""
    design, table, data = encoded.source.design.trial, encoded.rows.table, encoded.data
    if design is None:
        return encoded
    if encoded.variables.lines:
        raise TmlepyError(
            "tp.Randomized describes arms, and this question takes the treatment as a dose. Leave "
            "it out: the estimates hold without it."
        )
    if encoded.treatment is None:
        raise TmlepyError("tp.Randomized describes a treatment, and this question has none.")
    sampling = data.sampling
    unit: Ints = np.arange(sampling.n_rows)
    by_cluster = np.array_equal(sampling.by_row(data.arm[sampling.first_rows]), data.arm)
    if encoded.source.cluster is not None and by_cluster:
        unit = sampling.by_row(np.arange(sampling.n_units))
    names = list(design.strata or ()) if design.pairs is None else [design.pairs]
    group = table.groups(names, "strata" if design.pairs is None else "pairs")
    first = np.unique(unit, return_index=True)[1]
    if not np.array_equal(group[first][unit], group):
        raise TmlepyError(f"Whole clusters were randomized, but {names[0]!r} varies within them.")
    allocation = None
    if design.probability is not None:
        allocation = read_known(known(design.probability), TREATMENT, encoded)
    if design.pairs is not None:
        sampling = _paired(encoded, group, first)
    elif SCHEMES[str(design.scheme)] and by_cluster and not encoded.source.design.sampling:
        sampling = replace(sampling, scheme=Blocks(group, data.arm, data.n_arms))
    if allocation is not None and not encoded.source.design.sampling:
        _check_allocation(encoded, allocation, 0 * first, first)
        if design.strata:
            _check_allocation(encoded, allocation, group[first], first)
    if design.pairs is not None and allocation is not None and np.ptp(allocation.values) > 0.02:
        raise TmlepyError(
            "In matched pairs every arm is equally likely. Leave out the probability."
        )
    if allocation is None:
        stratum = group if design.strata else 0 * group
        _check_mixed(encoded, stratum, first)
        uniform = (
            _pearson(encoded, None, stratum[first], first)[0]
            > ALIKE[SCHEMES.get(str(design.scheme), False)]
        )
        trial = Trial(design, _own_allocations(data, stratum, first), uniform, unit, group)
        if not uniform:  # The strata then confound, also for g-computation.
            terms = [
                (Factor.column(name, declared=True),)
                for name in map(normalized, names)
                if name not in encoded.covariates.columns
            ]
            encoded = replace(
                encoded.recast(encoded.variables.adjusting_for(terms)), treatment=encoded.treatment
            )
    else:
        if allocation.values.shape[1] > 1:
            group = combinations(
                [group, *(as_levels(g).codes for g in allocation.values)], len(group)
            )
        uniform = not np.ptp(allocation.values, axis=1).any()
        trial = Trial(design, allocation, uniform, unit, group)
    fair = uniform or allocation is None or allocation.values.min() >= FAIR_CHANCE
    rows, sampling = encoded.rows.noting(trial.note), replace(sampling, randomized=bool(fair))
    return replace(encoded, rows=rows, data=replace(data, sampling=sampling), trial=trial)


def _paired(encoded: EncodedData, pair: Ints, first: Ints) -> Sampling:
    """The pair is the independent unit. One that has lost a member stays in."""
    data, name = encoded.data, str(encoded.source.design.trial.pairs)  # type: ignore[union-attr]
    sampling = data.sampling
    if len(first) != sampling.n_units:
        raise TmlepyError(
            "The arm varies within clusters, which already hold their pairs. Leave out pairs."
        )
    cell = pair * data.n_arms + data.arm
    if (twice := np.bincount(cell[first]) > 1).any():
        where = encoded.rows.table.describe([name], twice[cell].argmax())
        raise TmlepyError(
            f"The pair with {where} has the same arm twice. If its rows are people in clusters, "
            "give cluster=; if it is a block or a stratum, give strata= in place of pairs=."
        )
    if pair.max() == 0:
        raise TmlepyError(f"There is only one pair in {name!r}. A standard error needs two.")
    return Sampling.of(sampling.weights, pair)


def _own_allocations(data: Data, stratum: Ints, first: Ints) -> Learned:
    """A regression that gives each stratum its own shares of the arms. Strata with equal shares
    have one coefficient, and those that lack an arm count as the commonest kind."""
    counts = np.array([np.bincount(stratum[first], line[first]) for line in data.assigned])
    shares = counts / counts.sum(axis=0)
    kind = np.unique(shares, axis=1, return_inverse=True)[1].ravel()
    whole = counts.all(axis=0)
    if np.ptp(shares[:, whole | ~whole.any()], axis=1).max() < LEAST_DIFFERENCE:
        kind[:] = 0
    kind[~whole] = np.bincount(kind, counts.sum(axis=0) * whole).argmax()
    x = (kind[stratum] == np.unique(kind)[:, None]) * 1.0
    x[0] = 1
    names = ["Intercept", *(f"allocation {number}" for number in range(1, len(x)))]
    return Learned(GLM(), Features.fixed(x.T, names, np.zeros(len(x))))


def _check_mixed(encoded: EncodedData, stratum: Ints, first: Ints) -> None:
    """Refuse a large stratum without one of the arms, which no randomization gives."""
    assigned = encoded.data.assigned[:, first]
    counts = np.array([np.bincount(stratum[first], line) for line in assigned])
    chance = (1 - assigned.mean(axis=1, keepdims=True)) ** counts.sum(axis=0)
    lacking = (counts == 0).any(axis=0)
    if (chance[counts == 0] < IMPOSSIBLE).any() or (
        lacking.all() and counts.sum() > 5 * len(lacking)
    ):
        raise TmlepyError(
            "Some stratum lacks an arm altogether, which chance cannot explain. If whole groups "
            "were randomized, give cluster=; otherwise remove that stratum."
        )


def _pearson(
    encoded: EncodedData, allocation: Known | None, group: Ints, first: Ints
) -> tuple[float, Floats, Floats]:
    """Test the arms' sizes within groups of units: the p-value, and those found and expected."""
    assigned = encoded.data.assigned[:, first]
    shares: Floats = assigned.mean(axis=1, keepdims=True)
    if allocation is not None:
        shares = allocation.take(first).values
    found, expected = (
        np.array([np.bincount(group, line) for line in np.broadcast_to(lines, assigned.shape)])
        for lines in (assigned, shares)
    )
    statistic = ((found - expected) ** 2 / expected).sum()
    return special().chdtrc((len(found) - 1) * found.shape[1], statistic), found, expected


def _check_allocation(encoded: EncodedData, allocation: Known, group: Ints, first: Ints) -> None:
    assert encoded.treatment is not None
    p_value, found, expected = _pearson(encoded, allocation, group, first)
    blocked = group.any() and SCHEMES[str(encoded.source.design.trial.scheme)]  # type: ignore[union-attr]
    if p_value > (UNBALANCED if blocked else IMPOSSIBLE):
        return
    if group.any():
        raise TmlepyError(
            "The arms' shares differ between the strata by more than the design allows. Without "
            "blocks, give scheme='simple'. Otherwise leave out the "
            "probability, or give a column with each row's own; if whole groups were randomized, "
            "give cluster=."
        )
    sizes = zip(encoded.treatment.arms.labels, found[:, 0], expected[:, 0], strict=True)
    raise TmlepyError(
        f"The probability given to tp.Randomized cannot have given these arms of "
        f"{encoded.treatment.arms.name}: "
        + "; ".join(f"{label} has {n:,.0f} for an expected {e:,.0f}" for label, n, e in sizes)
        + ". Correct the probability, or leave it out."
    )
