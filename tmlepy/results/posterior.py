"""The posterior of one parameter: which likelihood it gets, its table and its picture."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_between, check_choice
from tmlepy.inference.intervals import wald_interval
from tmlepy.inference.likelihood import Likelihood
from tmlepy.inference.parameters import Parameter
from tmlepy.inference.posterior import update
from tmlepy.inference.reported import Reported
from tmlepy.lazy import load
from tmlepy.results import numbers, plots
from tmlepy.results.priors import check_prior, name_of
from tmlepy.results.table import Summarized, Table

# How far apart two 95% intervals' limits may be, as a share of the width, and still agree.
WIDEST_GAP = 0.05
# More of a ratio's prior below zero suggests that it was meant for the logarithm.
MOST_BELOW_ZERO = 0.05
# How many times its own width a picture may grow on each side, to show a wide prior.
MOST_WIDENING = 3


def own_likelihood(reported: Reported, row: int) -> Likelihood:
    """The normal or t likelihood behind a parameter's interval."""
    parameter, working = reported.parameters.members[row], reported.working
    if not (np.isfinite(working.values[row]) and 0 < working.std_err[row] < np.inf):
        raise TmlepyError(f"{parameter.name} has no standard error here, so it has no likelihood.")
    if row in reported.fractions:
        wald = wald_interval(working, 0.05, None, False)[:, row]
        if not _agree(reported.interval(0.05)[:, row], wald):
            raise TmlepyError(
                f"{parameter.name} is a quotient whose denominator is too uncertain for a normal "
                "likelihood, as with a weak instrument. Use its confidence interval, or put the "
                "prior on a difference with parameter=."
            )
    low, high = (-np.inf, np.inf) if reported.limits is None else reported.limits[:, row]
    return Likelihood(
        working.values[row],
        working.std_err[row],
        working.df[row] if working.draws is None else np.inf,
        parameter.is_ratio,
        (0 if parameter.is_ratio else low, high),
    )


def targeted_likelihood(own: Likelihood, shape: Floats) -> Likelihood:
    """The submodel's, unless under a flat prior it would stray from the fit's own interval."""
    low, high = own.values(np.array([-1e4, 1e4]))
    flat, shaped = load("scipy.stats").uniform(low, high - low), own.shaped(*shape)
    intervals = (update(flat, one).quantile([0.025, 0.975]) for one in (shaped, own))
    return shaped if _agree(*intervals) else own


def _agree(limits: Floats, standard: Floats) -> bool:
    return bool(np.abs(limits - standard).max() <= WIDEST_GAP * np.ptp(standard))


class Posterior(Summarized):
    """What a prior and the data together say about one parameter. `Results.posterior` makes it.

    Attributes
    ----------
    mean, median, std
        Those of the posterior, on the parameter's natural scale.
    """

    def __init__(
        self,
        prior: Any,
        name: str,
        reported: Reported,
        submodel: Callable[[Parameter], Floats | None],
        title: str,
        heading: str,
        label: str = "",
    ) -> None:
        self._label = label or name
        check_prior(prior)
        check_choice("parameter", name, reported.parameters.names)
        self._prior, self._reported, self._title, self._heading = prior, reported, title, heading
        self._row = reported.parameters.names.index(name)
        self._parameter = reported.parameters.members[self._row]
        likelihood = own_likelihood(reported, self._row)
        if likelihood.ratio and self._prior_below(0) > MOST_BELOW_ZERO:
            raise TmlepyError(
                f"{name} is positive, but {self._prior_below(0):.0%} of the prior is not. The "
                "prior is on the ratio itself: for a normal prior on its logarithm, use "
                "scipy.stats.lognorm(sd, scale=median)."
            )
        shape = submodel(self._parameter)
        self._has_submodel = shape is not None
        if shape is not None:
            likelihood = targeted_likelihood(likelihood, shape)
        self._likelihood, self._cells = likelihood, update(prior, likelihood)
        masses, middles = self._cells.masses, self._cells.middles
        self.mean = float(masses @ middles)
        self.median = float(self._cells.quantile(0.5))
        self.std = float(np.sqrt(masses @ (middles - self.mean) ** 2))

    def _prior_below(self, value: float) -> float:
        with np.errstate(all="ignore"):
            return float(self._prior.cdf(float(value)))

    def credible_interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """The interval that leaves half of `alpha` in each tail."""
        check_between("alpha", alpha, 0, 1)
        lower, upper = self._cells.quantile([alpha / 2, 1 - alpha / 2])
        return float(lower), float(upper)

    def prob_above(self, value: Any) -> Any:
        """The probability that the parameter exceeds a number, or each of several."""
        return self._cells.above(value)

    def prob_below(self, value: Any) -> Any:
        """The probability that the parameter is less than a number, or each of several."""
        return self._cells.below(value)

    def summary(self, alpha: float = 0.05) -> Table:
        """The posterior beside the fit's own estimate. The table's `frame` has the figures."""
        name, null = self._label, int(self._parameter.is_ratio)
        figures = {
            self._heading: [*self._reported.figures(alpha)[:4, self._row]],
            "Posterior": [self.mean, self.std, *self.credible_interval(alpha)],
        }
        frame = pd.DataFrame(figures, ["estimate", "std_err", "lower", "upper"]).T
        write = numbers.formatter(frame["estimate"], frame["std_err"])
        rows = [
            [name, *map(write, frame["estimate"])],
            ["  SE or SD", *map(write, frame["std_err"])],
            [
                f"  {numbers.level(alpha)} interval",
                *(f"({write(low)}, {write(high)})" for *_, low, high in figures.values()),
            ],
        ]
        df_rule = {"<": self.prob_below, ">": self.prob_above} if self._parameter.tested else {}
        for sign, tail in df_rule.items():
            frame.loc["Posterior", tail.__name__] = chance = tail(null)
            shown = ">0.999" if chance > 0.999 else numbers.p_value(chance)
            rows.append([f"  P({sign} {null})", "", shown])
        return Table(self._title, ["", *figures], rows, self._notes(), "Posterior", frame)

    def _notes(self) -> list[str]:
        likelihood, prior = self._likelihood, f"Prior on {self._label}: "
        low, high = likelihood.limits
        prior += name_of(self._prior)
        if (cut := 1 - self._prior_below(high) + self._prior_below(low)) > 0.001:
            prior += f", less the {cut:.1%} of it outside the possible {low:g} to {high:g}"
        student = np.isfinite(likelihood.df)
        form = f"t on {likelihood.df:,.0f} df" if student else "normal"
        if likelihood.bend is None:
            scale = " on the log scale" * likelihood.ratio
            why = "is too far from normal here" if self._has_submodel else "does not apply"
            source = f"the estimate's own ({form}{scale}), as the targeted submodel {why}"
        else:
            source = "the targeted submodel's, tempered to the fit's standard error"
            source += f", with the tails of {form}" * bool(student)
        return [
            f"{prior}.",
            f"Likelihood: {source}.",
            "The posterior column has the mean and the equal-tailed credible interval.",
        ]

    def _in_view(self, low: float, high: float) -> tuple[float, float]:
        """A range, widened to take in the prior as far as the posterior stays legible."""
        reach = MOST_WIDENING * (high - low)
        x = np.linspace(low - reach, high + reach, 1001).clip(*self._likelihood.limits)
        with np.errstate(all="ignore"):
            inside = x[np.abs(self._prior.cdf(x) - 0.5) < 0.499]
        return float(inside.min(initial=low)), float(inside.max(initial=high))

    def plot(self, *, ax: Any = None, alpha: float = 0.05) -> Any:
        """Draw the prior, the likelihood and the posterior, and return the matplotlib axes."""
        (lower, upper), cells = self.credible_interval(alpha), self._cells
        near = self._likelihood.values(np.linspace(-4, 4, 201))
        own = np.linspace(cells.quantile(0.0005), cells.quantile(0.9995), 201)
        whole = np.linspace(*self._in_view(min(near[0], own[0]), max(near[-1], own[-1])), 401)
        # The finer edges replace the coarser, so that each density is an average over a step.
        coarse = np.union1d(near, whole)
        edges = np.union1d(coarse[(coarse < own[0]) | (coarse > own[-1])], own)
        # Two edges that differ only by rounding would make a spike.
        edges = edges[np.r_[True, np.diff(edges) > 1e-6 * np.ptp(own)]]
        x, widths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
        data = np.exp(self._likelihood.log(x))
        with np.errstate(all="ignore"):
            lines = {
                "posterior": np.diff(cells.below(edges)) / widths,
                "prior": np.diff(self._prior.cdf(edges)) / widths,
                "likelihood, scaled": data / (data @ widths),
            }
        ax, legend = plots.axes(ax), {}
        for (label, line), colour, _, dash in plots.styled(lines.items()):
            legend[label] = ax.plot(x, line, color=colour, linestyle=dash)[0]
        inside, look = (lower <= x) & (x <= upper), {"color": plots.COLOURS[0], "alpha": 0.15}
        band = ax.fill_between(x, lines["posterior"], where=inside, linewidth=0, **look)
        legend[f"{numbers.level(alpha)} credible interval"] = band
        if self._parameter.tested and edges[0] <= self._parameter.is_ratio <= edges[-1]:
            ax.axvline(float(self._parameter.is_ratio), **plots.GUIDE)
        ax.set_ylim(bottom=0)
        return plots.finish(ax, self._title, self._label, "Density", legend)
