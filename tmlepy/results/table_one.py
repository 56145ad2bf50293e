"""A paper's description of its participants: their flow, and Table 1."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import TmlepyError
from tmlepy.inputs.cohort import Cohort
from tmlepy.inputs.treatment import Arms
from tmlepy.results.table import Table

FIRST_ARM = "The arms are those of the first period."
WHOLE_FOLLOW_UP = "The counts cover all of follow-up, including any after the times reported."


def moments(x: Floats | Sequence[Floats], weights: Floats) -> tuple[Floats, Floats]:
    """The (groups, lines) means and variances of what was recorded; NaN where nothing was."""
    whole, origins, sums = weights.sum(axis=1), [], []
    counted = weights.any(axis=0)
    # A line at a time stays in the processor's cache, and needs no copy of the table.
    for line in x:
        gaps = np.isnan(line)
        # About a value of its own, a constant has a variance of exactly 0.
        origins.append(np.nan_to_num(line[(counted & ~gaps).argmax()]))
        moved = np.where(gaps, 0, line - origins[-1])
        sums.append([weights @ ~gaps if gaps.any() else whole, weights @ moved, weights @ moved**2])
    totals, first, second = np.transpose(sums, (1, 2, 0))
    with np.errstate(invalid="ignore"):
        means = first / totals
        return means + origins, np.maximum(second / totals - means**2, 0)


def standardized(one: Floats, other: Floats, spread: Floats) -> Floats:
    """A difference over a standard deviation. Where that is 0, groups that differ are far apart."""
    gap = one - other
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(gap) <= 1e-12 * np.abs(one), 0, gap / spread)


def _groups(cohort: Cohort) -> dict[str, Flags]:
    """Everyone, and each arm."""
    groups = {"Overall": np.ones(len(cohort.arm), dtype=bool)}
    if arms := cohort.arms:
        groups |= {f"{arms.name} = {name}": cohort.arm == k for k, name in enumerate(arms.labels)}
    return groups


def flow_table(cohort: Cohort) -> Table:
    counts = {"Rows given": len(cohort.covariates.table.index)}
    for number, why in cohort.flow:
        if number:
            name = f"  Left out, {why}" if why else "People in those rows"
            counts[name] = counts.get(name, 0) + number
    groups = _groups(cohort)
    fates = {"Analysed": groups["Overall"]} | {f"  {k}": one for k, one in cohort.fates.items()}
    if cohort.arms and (cohort.arm < 0).any():
        groups["Arm not recorded"] = cohort.arm < 0
    lines = {name: [number] + [np.nan] * (len(groups) - 1) for name, number in counts.items()}
    lines |= {
        name: [int(np.sum(one & rows)) for rows in groups.values()] for name, one in fates.items()
    }
    rows = [[name, *(f"{n:,}" if n >= 0 else "" for n in own)] for name, own in lines.items()]
    frame = pd.DataFrame(lines.values(), [*map(str.strip, lines)], [*groups], "Int64")
    notes = [FIRST_ARM] * bool(cohort.arms and cohort.periods)
    notes += [WHOLE_FOLLOW_UP] * cohort.followed_up
    return Table("Flow of participants", ["", *groups], rows, notes, frame=frame)


def table_one(cohort: Cohort) -> Table:
    if not cohort.described:
        raise TmlepyError("There are no covariates to describe.")
    arms, groups = cohort.arms, _groups(cohort)
    members, weights = np.array([*groups.values()]), np.r_[cohort.weights, cohort.elsewhere]
    names, lines = [*groups], cohort.lines()
    if extra := len(cohort.elsewhere):
        members = np.pad(members, ((0, 1), (0, extra)))
        members[-1, -extra:], names = True, [*names, "Other population"]
    figures, variances = _figures([line.values for line in lines], members, weights)
    means, sizes = figures["mean"], members.sum(axis=1)
    columns = {(name, k): own[i] for i, name in enumerate(names) for k, own in figures.items()}
    gaps = {}
    for contrast, pair in against_reference(arms).items() if arms else ():
        one, other = np.add(pair, 1)
        spread = np.sqrt((variances[one] + variances[other]) / 2)
        gaps[contrast] = standardized(means[one], means[other], spread)
        columns["difference", contrast] = gaps[contrast]
    header = ["", *names, *("Std. diff." + f", {k}" * (len(gaps) > 1) for k in gaps)]
    blank = [""] * len(gaps)
    rows = [["Participants, n", *(f"{size:,}" for size in sizes), *blank]]
    for variable, run in groupby(range(len(lines)), lambda row: lines[row].variable):
        own = [*run]
        if lines[own[0]].level is not None:
            rows.append([f"{variable}, n (%)"])
        for row in own:
            cells = _cells(*(figures[k][:, row] for k in ("mean", "sd", "n")))
            is_share = not np.isnan(figures["n"][0, row])
            name = f"{variable} = 1, n (%)" if is_share else f"{variable}, mean (SD)"
            name = name if lines[row].level is None else f"  {lines[row].level}"
            rows.append([name, *cells, *(decimal(gap[row]) for gap in gaps.values())])
        if (missing := figures["missing"][:, own[0]]).any():
            rows.append(["  missing, n", *(f"{number:,.0f}" for number in missing), *blank])
    frame = pd.DataFrame(columns, pd.Index([line.label for line in lines], name="covariate"))
    notes = _notes(cohort, bool(figures["missing"].any()))
    return Table("Characteristics of the participants", header, rows, notes, frame=frame)


def _figures(
    x: Sequence[Floats], members: Flags, weights: Floats
) -> tuple[dict[str, Floats], Floats]:
    """The frame's columns by group and line, and the variances. Only a share has a count."""
    means, variances = moments(x, members * weights)
    missing = np.transpose([members[:, np.isnan(line)].sum(axis=1) for line in x]) * 1.0
    counts = np.full(means.shape, np.nan)
    for row, line in enumerate(x):
        if (np.isnan(line) | (line == 0) | (ones := line == 1)).all():
            counts[:, row] = np.count_nonzero(members & ones, axis=1)
    seen = members.sum(axis=1)[:, None] - missing
    sd = np.sqrt(variances * seen / np.where((seen > 1) & np.isnan(counts), seen - 1, np.nan))
    return {"mean": means, "sd": sd, "n": counts, "missing": missing}, variances


def _cells(means: Floats, deviations: Floats, counts: Floats) -> list[str]:
    if not np.isnan(counts).any():
        pairs = zip(counts, means, strict=True)
        return [f"{n:,.0f} ({100 * p:.1f})" if p >= 0 else "-" for n, p in pairs]
    # Two or three digits of the standard deviation.
    size = np.fmax.reduce(deviations)
    digits = np.floor(np.log10(size / 2)) if size > 0 else 0
    style = f"z,.{int(max(0, 1 - digits + (digits == 1)))}f"
    return [
        "-" if np.isnan(mean) else format(mean, style) + f" ({sd:{style}})" * bool(sd >= 0)
        for mean, sd in zip(means, deviations, strict=True)
    ]


def decimal(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:z.2f}"


def _notes(cohort: Cohort, gaps: bool) -> list[str]:
    notes = []
    if arms := cohort.arms:
        notes.append(
            f"Std. diff. is the difference in means or proportions ({arms.comparison}) over the "
            "pooled standard deviation, before any adjustment."
        )
        if unknown := int(np.sum(cohort.arm < 0)):
            notes.append(f"Overall includes {unknown:,} whose arm was not recorded.")
    if cohort.periods:
        notes.append("Values and any arms are those of the first period.")
    if any(len(own) and np.ptp(own) for own in (cohort.weights, cohort.elsewhere)):
        notes.append("Counts are of the sample. All other figures use the sampling weights.")
    return notes + ["Figures are of the recorded values, before any were filled in."] * bool(gaps)


def against_reference(arms: Arms) -> dict[str, tuple[int, int]]:
    base = arms.labels[arms.reference]
    return {f"{arms.labels[one]} vs {base}": (one, arms.reference) for one in arms.others}
