"""The explanation of the hazard TMLE."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats
from tmlepy.core.analysis import Analysis
from tmlepy.core.nuisance import TREATMENT
from tmlepy.core.ratio import RATIO
from tmlepy.errors import count
from tmlepy.inputs.columns import label
from tmlepy.questions.survival.curve import Curve, added
from tmlepy.questions.survival.estimand import Risks
from tmlepy.questions.survival.follow_up import ENTRY
from tmlepy.questions.survival.weights import uncensored
from tmlepy.results.explanation import Columns, ExplainedStep, for_each, step, tabled
from tmlepy.results.retelling import Retelling
from tmlepy.results.table import Table

HAZARDS = "hazard", "competing"
HAZARD = r"\lambda(t \mid a, W) = P(\text{event at } t \mid \text{at risk},\ A = a, W)"
COMPETING = r"\lambda_2(t \mid a, W) = P(\text{competing event at } t \mid \text{no other},\ a, W)"


class Told(NamedTuple):
    """One arm's part in one mean. The `fitted` curve has the residuals, and with a dose differs
    from the one that is `averaged`. `h` is zero outside the arm, and `share` averages one."""

    mean: str
    risks: Risks
    loading: Floats
    initial: Curve
    fitted: Curve
    averaged: Curve
    factors: Columns
    h: Floats
    share: Floats
    epsilons: list[list[Floats]]

    def stakes(self, curve: Curve) -> list[Floats]:
        """K for each hazard, by period and person."""
        reach = np.triu(np.ones((len(self.loading),) * 2)) * self.loading
        ones = np.ones((len(reach), 1))
        return [
            added(by * (reach @ (ones if end is None else end)) for end, by in own)
            for own in curve.stakes
        ]

    @property
    def risk(self) -> Floats:
        return self.loading @ self.averaged.risk


class OfHazards(Retelling):
    @property
    def risks(self) -> Risks:
        assert isinstance(self.analysis.estimand, Risks)
        return self.analysis.estimand

    @cached_property
    def _textbook(self) -> Analysis:
        """Every event time would be too many periods to follow each person through."""
        return replace(super()._textbook, estimand=replace(self.risks, exact=()))

    def mean_name(self, number: int) -> str:
        _, part, _, time = self.risks.place(number)
        if time < len(self.risks.periods):
            return super().mean_name(number)
        what = "lived" if self.risks.parts[part].complement else "lost"
        return f"share {what}, {self.labels.means[number]}"

    def _arms(self, number: int) -> Iterator[tuple[str, Told]]:
        (population, part, rule, time), data = self.risks.place(number), self.data
        risks, inside = self.risks.parts[part], self.risks.populations[population]
        if len(risks.sizes) > 1:  # It is targeted within the groups of one variable.
            ends = np.cumsum(risks.sizes)
            each = np.split(risks.groups, ends[:-1])
            risks = replace(risks, groups=each[ends.searchsorted(population)])
        nuisances, name = self.nuisances, self.mean_name(number)
        found = [one for one in risks.pieces(rule, data) if inside @ one.members(data)]
        size = sum(data.sampling.mean(one.members(data) * inside) for one in found)
        for one in found:
            weights, factors = risks.weights_of(nuisances, one), {}
            if one.setting:
                factors["r"] = nuisances.fits[RATIO].values[rule]
            elif TREATMENT in nuisances.fits:
                factors["g"] = nuisances.propensity[one.arm]
            factors["G"] = uncensored(nuisances, one.arm, len(weights.h))
            curves, epsilons, _ = risks.target(self.estimator, nuisances, one, weights)
            h = weights.h * data.assigned[one.arm] * one.weights * inside / size
            stages = risks.initial(nuisances, one.arm), curves[0], curves[-1]
            share, loading = one.members(data) * inside / size, risks.loadings[time]
            which = f", {'staying on ' * (one.among is not None)}{self.labels.arm(one.arm)}"
            told = Told(name, risks, loading, *stages, factors, h, share, epsilons)
            yield name + which * (len(found) > 1), told

    @cached_property
    def told(self) -> dict[str, Told]:
        return {name: one for number in self.numbers for name, one in self._arms(number)}

    @property
    def first(self) -> Told:
        return next(iter(self.told.values()))

    @cached_property
    def periods(self) -> dict[str, int]:
        ends, last = self.risks.horizon.ends, np.flatnonzero(self.first.loading).max(initial=0)
        return {f"t = {label(ends[t])}": t for t in self.some(int(last) + 1)}

    def followers(self) -> list[Flags]:
        """Where possible, people who were followed to the end."""
        at_risk = self.first.risks.nodes[0].at_risk[max(self.periods.values())]
        return [rows & at_risk if at_risk[rows].any() else rows for rows in super().followers()]

    def table(self, columns: Callable[[Told], Columns]) -> Table:
        each = {
            (name, heading): np.broadcast_to(lines, one.h.shape)
            for name, one in self.told.items()
            for heading, lines in columns(one).items()
        }
        return self.shown.over(
            {when: {key: own[t] for key, own in each.items()} for when, t in self.periods.items()}
        )

    def estimand(self) -> Sequence[str]:
        inside = r" \mid \text{the population}" * (not self._everyone and not self._ruled)
        return [rf"F(k) = P(\text{{event by }} k \text{{ under }} a{inside})"]

    @property
    def _everyone(self) -> bool:
        return all(np.allclose(one.share, 1) for one in self.told.values())

    @property
    def _ruled(self) -> bool:
        return len(self.told) > len(self.numbers)

    def notation(self) -> str:
        return (
            "A is the treatment and W the covariates. Time is cut into "
            f"{count(len(self.risks.horizon.ends), 'period')} t, each named by its end, and F(k) "
            "is the risk by the time k had nobody been censored."
            + " Here an event of any cause counts." * self.first.risks.any_cause
            + " A rule is cut into parts that each give one arm a." * self._ruled
            + " The summary takes these steps with a period for each event time, so its figures "
            "differ a little." * self.risks.is_crude(self.estimator, self.fits)
        )

    def body(self) -> Iterator[ExplainedStep]:
        competing = self.risks.competing
        survival = r"S(k) = \prod_{t \le k} (1 - \lambda(t))" + r" (1 - \lambda_2(t))" * competing
        risk = r"F(k) = \sum_{t \le k} S(t - 1) \, \lambda(t)"
        if self.first.risks.any_cause or not competing:
            risk = "F(k) = 1 - S(k)"
        yield step(
            "Predict the hazard in each period",
            [HAZARD, COMPETING * competing, rf"{survival}, \qquad {risk}"],
            [*self.models(of_g=False), "The hazards give each person a survival S and a risk F."],
            self.table(lambda one: _hazards(one.initial, "") | {"F": one.initial.risk}),
        )
        yield from self._weighting()
        yield from self._targeting()
        yield self._averaging()

    def _weighting(self) -> Iterator[ExplainedStep]:
        dose, late = RATIO in self.risks.g_roles, ENTRY in self.nuisances.fits
        g = r"g(a \mid W) = P(A = a \mid W)"
        if dose:
            g = r"r(a, W) = \frac{g_d(a \mid W)}{g(a \mid W)}"
        followed = r"P(\text{not censored before the events at } t \mid a, W)"
        if late:
            followed = r"\frac{P(\text{at risk at } t \mid a, W)}{S(t - 1)}"
        yield step(
            "Model the treatment and the censoring",
            [g, rf"G(t \mid a, W) = {followed}"],
            [
                *self.models(of_g=True),
                "r says how much more common a dose would be under the rule than it was." * dose,
                "With late entry, G is the chance of being at risk over that of having had no "
                "event, and may pass 1." * late,
            ],
            self.table(lambda one: one.factors),
        )
        stakes = [r"K_k(t) = \frac{S(k)}{S(t)}"]
        if self.first.risks.any_cause:
            stakes = [
                r"K_k(t) = (1 - \lambda_2(t)) \, \frac{S(k)}{S(t)}",
                r"K_{2,k}(t) = \frac{S(k)}{S(t)}",
            ]
        elif self.risks.competing:
            stakes = [
                r"K_k(t) = 1 - (1 - \lambda_2(t)) \, \frac{F(k) - F(t)}{S(t)}",
                r"K_{2,k}(t) = -\frac{F(k) - F(t)}{S(t)}",
            ]
        above = ("r(A, W)" if dose else "I(A = a)") + r" \, v(W)" * (not self._everyone)
        h = rf"H(t) = \frac{{{above}}}{{{r'g(a \mid W) \, ' * (not dose)}G(t \mid a, W)}}"
        words = [
            "The clever covariate is H times K. H lets those still followed stand for the others, "
            "and is capped by any truncation. K says how much an event at t changes the risk by "
            "k, and is 0 after k.",
            "v tilts the covariates to those of the people who are given that arm."
            * (not self._everyone),
            "The K shown is summed over k with the weights l below." * self._restricted,
        ]
        rows = self.table(
            lambda one: {
                "H": one.h,
                **dict(zip(("K", "K2"), one.stakes(one.initial), strict=False)),
            }
        )
        yield step("Build the clever covariate", [h, *stakes], words, rows)

    @property
    def _restricted(self) -> bool:
        return self.risks.place(self.numbers[0])[-1] == len(self.risks.periods)

    def _targeting(self) -> Iterator[ExplainedStep]:
        weighted, ends = self.estimator.submodel.weighted, self.risks.horizon.ends
        shift = r"\sum_k \epsilon_k \, " + ("K_k(t)" if weighted else r"H(t) \, K_k(t)")
        moved = rf"\operatorname{{logit}} \lambda(t) + {shift}"
        lines = {
            f"{name}{f', group {group}' * (len(one.epsilons) > 1)}, round {number}": epsilon
            for name, one in self.told.items()
            for group, rounds in enumerate(one.epsilons, 1)
            for number, epsilon in enumerate(rounds, 1)
        }
        frame = pd.DataFrame([*lines.values()], [*lines], [f"k = {label(end)}" for end in ends])
        words = [
            "This logistic regression is over the person-periods at risk in the arm"
            f"{', with H as the weight' * weighted}. It has an epsilon for each period's risk, so "
            "that one set of hazards serves the whole curve.",
            "The competing hazard is stacked below, with K2." * self.risks.competing,
            "Each subgroup has its own." * bool(len(self.risks.groups)),
            "K rests on the hazards, so it is built anew after each update, until nothing moves.",
        ]
        formula = rf"\operatorname{{logit}} P(\text{{event at }} t) = {moved}"
        rows = tabled(frame.iloc[:, self.some(len(ends), 4)])
        yield step("Fit epsilon, in rounds", [formula], words, rows)
        yield step(
            "Update the hazards",
            [rf"\operatorname{{logit}} \lambda^*(t) = {moved}"],
            [
                "These are the hazards before the first round and after the last. They move for "
                "everyone, whatever the treatment received, but a hazard of 0 or 1 stays.",
                "Those under the rule's dose move by the same epsilons, and give F*."
                * (RATIO in self.risks.g_roles),
            ],
            self.table(
                lambda one: (
                    _hazards(one.initial, "")
                    | _hazards(one.fitted, "*")
                    | {"F*": one.averaged.risk}
                )
            ),
        )

    def _averaging(self) -> ExplainedStep:
        columns, shares, values = {**self.weights}, not self._everyone, self.answer.means.values
        for name, one in self.told.items():
            columns |= {(name, "P"): one.risk} | ({(name, "s"): one.share} if shares else {})
        total = self.average + r" \sum_{\text{parts}}" * self._ruled + " s_i" * shares + r" \, P_i"
        each = for_each(values[self.numbers], map(self.mean_name, self.numbers))
        words = [
            "The weights l turn a curve into the share of the time that is lost."
            * self._restricted,
            "s is each person's weight in the population." * shares,
            f"The estimates are {each}.",
        ]
        formulas = [
            r"P = \sum_k l_k \, F^*(k)" if self._restricted else "P = F^*(k)",
            r"\hat\psi = " + "1 - " * self.first.risks.complement + total,
        ]
        return step("Average the risks", formulas, words, self.shown.table(columns))

    def curve(self) -> tuple[Sequence[str], str, Columns]:
        parts, complement = {}, self.first.risks.complement
        values = {self.mean_name(k): self.answer.means.values[k] for k in self.numbers}
        for name, one in self.told.items():
            each = zip(one.stakes(one.fitted), one.risks.nodes, one.fitted.hazards, strict=True)
            residuals = sum(k * (node.happened - node.at_risk * own) for k, node, own in each)
            sign, risk = (-1, 1 - one.risk) if complement else (1, one.risk)
            parts[name, "residual"] = sign * (one.h * residuals).sum(axis=0)
            parts[name, "prediction"] = one.share * (risk - values[one.mean])
        residual = r"\sum_t H(t) \, K^*(t) \, (\text{event}(t) - \lambda^*(t))"
        own = rf"{r's \, ' * (not self._everyone)}({'1 - ' * complement}P - \hat\psi)"
        words = (
            "A mean's curve has two parts: the weighted residuals of the periods in which a person "
            "was at risk, and their own prediction less the mean."
            + " The competing hazard's residuals are added, with K2."
            * self.risks.competing
        )
        return [rf"D(\psi) = {'-' * complement}{residual} + {own}"], words, parts


def _hazards(curve: Curve, mark: str) -> dict[str, Floats]:
    return {name + mark: own for name, own in zip(HAZARDS, curve.hazards, strict=False)}
