"""Read a trial's randomization from the frame, and check that the data could have come from it."""

from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.designs.schemes import Blocks
from tmlepy.errors import TmlepyError
from tmlepy.estimators.learning import TREATMENT, Known
from tmlepy.inputs.designs import SCHEMES, Randomized
from tmlepy.inputs.known import known, read_known
from tmlepy.inputs.study import Study
from tmlepy.lazy import special
from tmlepy.record import record

# A p-value that no real randomization gives.
IMPOSSIBLE = 1e-6


@record
class Trial:
    """`unit` numbers what was randomized, and `group` the units that could have swapped arms."""

    design: Randomized
    allocation: Known | None
    unit: Ints
    group: Ints

    @property
    def uniform(self) -> bool:
        """Whether everyone had the same allocation, so that the arms compare as they are."""
        return self.allocation is None or not np.ptp(self.allocation.values, axis=1).any()

    @property
    def note(self) -> str:
        design, clusters = self.design, self.unit.max() + 1 < len(self.unit)
        how = f"in matched pairs of {design.pairs}" if design.pairs else f"({design.scheme})"
        strata = f" within strata of {' and '.join(design.strata)}" if design.strata else ""
        return f"{'Clusters were randomized' if clusters else 'Randomized'} {how}{strata}."


def read_trial(study: Study) -> tuple[Study, Trial | None]:
    """The trial, and the study with the variance that its randomization calls for."""
    design, table, sample = study.source.design.trial, study.rows.table, study.sample
    if design is None:
        return study, None
    if study.treatment is None:
        raise TmlepyError("tp.Randomized describes a treatment, and this question has none.")
    sampling = sample.sampling
    unit: Ints = np.arange(sampling.n_rows)
    by_cluster = np.array_equal(sampling.by_row(sample.arm[sampling.first_rows]), sample.arm)
    if study.source.cluster is not None and by_cluster:
        unit = sampling.by_row(np.arange(sampling.n_units))
    names = list(design.strata or ()) if design.pairs is None else [design.pairs]
    group = table.groups(names, "strata" if design.pairs is None else "pairs")
    first = np.unique(unit, return_index=True)[1]
    if not np.array_equal(group[first][unit], group):
        raise TmlepyError(f"Whole clusters were randomized, but {names[0]!r} varies within them.")
    allocation = None
    if design.probability is not None:
        allocation = read_known(known(design.probability), TREATMENT, study)
    if design.pairs is not None:
        sampling = _paired(study, group, first)
    elif SCHEMES[str(design.scheme)] and by_cluster and not study.source.design.sampling:
        sampling = replace(sampling, scheme=Blocks(group, sample.arm, sample.n_arms))
    if not study.source.design.sampling:
        _check_allocation(study, allocation, 0 * first, first)
        if design.strata:
            _check_allocation(study, allocation, group[first], first)
    if design.pairs is not None and allocation is not None and np.ptp(allocation.values) > 0.02:
        raise TmlepyError(
            "In matched pairs every arm is equally likely. Leave out the probability."
        )
    if allocation is not None and allocation.values.shape[1] > 1:
        group = np.unique(np.vstack([group, allocation.values]), axis=1, return_inverse=True)[1]
    trial = Trial(design, allocation, unit, group.ravel())
    rows = study.rows.noting(trial.note)
    return replace(study, rows=rows, sample=replace(sample, sampling=sampling)), trial


def _paired(study: Study, pair: Ints, first: Ints) -> Sampling:
    """The pair is the independent unit. One that has lost a member stays in."""
    sample, name = study.sample, str(study.source.design.trial.pairs)  # type: ignore[union-attr]
    sampling = sample.sampling
    if len(first) != sampling.n_units:
        raise TmlepyError(
            "The arm varies within clusters, which already hold their pairs. Leave out pairs."
        )
    cell = pair * sample.n_arms + sample.arm
    if (twice := np.bincount(cell[first]) > 1).any():
        where = study.rows.table.describe([name], twice[cell].argmax())
        raise TmlepyError(
            f"The pair with {where} has the same arm twice. If its rows are people in clusters, "
            "give cluster=; if it is a block or a stratum, give strata= in place of pairs=."
        )
    if pair.max() == 0:
        raise TmlepyError(f"There is only one pair in {name!r}. A standard error needs two.")
    return Sampling.of(sampling.weights, pair)


def _check_allocation(study: Study, allocation: Known | None, group: Ints, first: Ints) -> None:
    """Pearson's test, within groups of units, that the arms are as large as they should be."""
    assert study.treatment is not None
    assigned = study.sample.assigned[:, first]
    shares: Floats = assigned.mean(axis=1, keepdims=True)
    if allocation is not None:
        shares = allocation.take(first).values
    found, expected = (
        np.array([np.bincount(group, line) for line in np.broadcast_to(lines, assigned.shape)])
        for lines in (assigned, shares)
    )
    statistic = ((found - expected) ** 2 / expected).sum()
    if special().chdtrc((len(found) - 1) * found.shape[1], statistic) > IMPOSSIBLE:
        return
    if group.any():
        raise TmlepyError(
            "The arms' shares differ between the strata by more than chance allows. Give "
            "tp.Randomized a column with each row's probability or, if whole groups were "
            "randomized, give cluster=."
        )
    sizes = zip(study.treatment.arms.labels, found[:, 0], expected[:, 0], strict=True)
    raise TmlepyError(
        f"The probability given to tp.Randomized cannot have given these arms of "
        f"{study.treatment.arms.name}: "
        + "; ".join(f"{label} has {n:,.0f} for an expected {e:,.0f}" for label, n, e in sizes)
        + ". Correct the probability, or leave it out."
    )
