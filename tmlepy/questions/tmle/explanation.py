"""A fit, retold step by step with its own numbers."""

import html
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core import steps
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.nuisance import CENSORING, OUTCOME, TREATMENT
from tmlepy.core.variance import predicted, textbook
from tmlepy.errors import TmlepyError, count
from tmlepy.inference.reported import Reported
from tmlepy.questions.tmle.estimand import Means
from tmlepy.record import record
from tmlepy.results.labels import Labels
from tmlepy.results.table import WIDTH, Displayed, Table, plain_html

ROWS_PER_ARM = 2


class ExplainedStep(NamedTuple):
    """The formula comes as plain text and as LaTeX."""

    title: str
    formula: str
    latex: str
    words: str
    rows: Table


@record
class Explanation(Displayed):
    """The `steps` of a TMLE. Each has its formula, its numbers, and a few rows as `rows.frame`."""

    title: str
    steps: Sequence[ExplainedStep]

    def as_text(self) -> str:
        lines = textwrap.wrap(self.title, WIDTH)
        for number, step in enumerate(self.steps, 1):
            lines += ["", f"{number}. {step.title}", f"     {step.formula}"]
            lines += textwrap.wrap(step.words, WIDTH, initial_indent="   ", subsequent_indent="   ")
            lines += [
                "   " + line for line in step.rows.as_text().splitlines() if line.strip("=- ")
            ]
        return "\n".join(lines)

    def as_html(self) -> str:
        """Only the formulas are typeset; the user's own labels stay text."""
        plain = partial(plain_html, "p")
        parts = [plain(f"<b>{html.escape(self.title)}</b>")]
        for number, step in enumerate(self.steps, 1):
            parts += [f"<h4>{number}. {step.title}</h4>", f"<p>$${step.latex}$$</p>"]
            parts += [plain(html.escape(step.words)), step.rows.as_html()]
        return "\n".join(parts)


def explain(
    question: Labels,
    analysis: Analysis,
    estimator: Estimator,
    nuisances: BoundedFits,
    reported: Reported,
) -> Explanation:
    estimand, arms = analysis.estimand, nuisances.data.n_arms
    targets = estimand.interventions[:arms] if isinstance(estimand, Means) else []
    plain = [
        one.arms == slice(arm, arm + 1) and one.among is None and one.population is None
        for arm, one in enumerate(targets)
    ]
    if not estimator.kind.targets or estimator.kind.searches or len(plain) < arms or not all(plain):
        raise TmlepyError(
            "explain() follows the TMLE of tp.tmle for each level of a treatment, in everyone. For "
            "this fit, see methods_text()."
        )
    return Explanation(
        f"{question.title}: the TMLE, step by step",
        list(_steps(question, analysis, estimator, nuisances, reported)),
    )


def _steps(
    question: Labels,
    analysis: Analysis,
    estimator: Estimator,
    nuisances: BoundedFits,
    reported: Reported,
) -> Iterator[ExplainedStep]:
    assert isinstance(analysis.estimand, Means)
    data, fits, bounds = nuisances.data, nuisances.fits, nuisances.bounds
    submodel = estimator.submodel
    groups = [
        *estimator.each(
            [one.mean(nuisances) for one in analysis.estimand.interventions[: data.n_arms]]
        )
    ]
    means = [estimate for group in groups for estimate in group]
    shown = np.sort(np.concatenate([np.flatnonzero(line)[:ROWS_PER_ARM] for line in data.received]))
    labels = question.alignment.labels(shown)
    who = [
        f"row {label}" + f", {question.arm(arm)}" * (question.arms is not None)
        for label, arm in zip(labels, data.arm[shown], strict=True)
    ]

    def rows(columns: Mapping[str, Floats]) -> Table:
        cells = [
            [name, *(f"{line[row]:.4g}" for line in columns.values())]
            for name, row in zip(who, shown, strict=True)
        ]
        return Table(
            "", ["", *columns], cells, frame=question.alignment.frame(dict(columns)).loc[labels]
        )

    def by_arm(name: str, lines: Floats | Sequence[Floats]) -> dict[str, Floats]:
        return {name + question.suffix(arm): line for arm, line in enumerate(lines)}

    def each(values: Floats | Sequence[float]) -> str:
        return "; ".join(
            f"{value:.4g}" + f" with {question.arm(arm)}" * (question.arms is not None)
            for arm, value in enumerate(values)
        )

    y, q = steps.scale(data.y, bounds), steps.scale(nuisances.q, bounds)
    h = steps.clever_covariate(nuisances.g)
    targeted = [*map(predicted, means)]
    yield ExplainedStep(
        "Scale the outcome",
        "Y' = (Y - low) / (high - low)",
        r"Y' = \frac{Y - \text{low}}{\text{high} - \text{low}}",
        "The outcome is binary, so nothing changes."
        if data.binary
        else f"Here low is {bounds[0]:.6g} and high {bounds[1]:.6g}. On [0, 1], a logistic "
        "update cannot leave the outcome's range.",
        rows({"Y": data.y, "Y'": y}),
    )
    held_out = " Each row is predicted by learners that never saw it." * (
        analysis.adaptive() and analysis.plan.folds != 1
    )
    yield ExplainedStep(
        "Predict the outcome under each arm",
        "Q(a, W) = E[Y' | A = a, W]",
        r"\bar Q(a, W) = E[Y' \mid A = a, W]",
        f"The outcome model is: {fits[OUTCOME].description}.{held_out} Averaging now would be "
        f"g-computation: {each(data.sampling.mean(nuisances.q))}.",
        rows(by_arm("Q", q)),
    )
    models = [
        f"The {role} model is: {fits[role].description}."
        for role in (TREATMENT, CENSORING)
        if role in fits
    ]
    yield ExplainedStep(
        "Estimate the probability of each arm",
        "g(a | W) = P(A = a" + " and Y is observed" * (not data.complete) + " | W)",
        r"g(a \mid W) = P(A = a" + r",\ Y \text{ observed}" * (not data.complete) + r" \mid W)",
        f"{' '.join(models)} g runs from {nuisances.g.min():.3g} to {nuisances.g.max():.3g}, after "
        f"truncation in {count(nuisances.truncated.any(axis=0).sum(), 'row')}.",
        rows(by_arm("g", nuisances.g)),
    )
    yield ExplainedStep(
        "Build the clever covariate",
        "H(a, W) = 1 / g(a | W)",
        r"H(a, W) = \frac{1}{g(a \mid W)}",
        "It is large where rows like this one seldom had that arm, and reaches "
        f"{data.own(h).max():.3g} in the arms received.",
        rows(by_arm("H", h)),
    )
    link, typeset = ("", "") if submodel.linear else ("logit ", r"\operatorname{logit}")
    term, typeset_term = ("", "") if submodel.weighted else (" H(a, W)", r"\, H(a, W)")
    fitted = [float(update.epsilon[0]) for mean in means if (update := mean.fitted[0].update)]
    if submodel.single:
        fitted = [-fitted[0], fitted[0]]
    yield ExplainedStep(
        "Fit epsilon",
        f"{link}E[Y' | A = a, W] = {link}Q(a, W) + epsilon[a]{term}",
        rf"{typeset} E[Y' \mid A = a, W] = {typeset} \bar Q(a, W) + \epsilon_a{typeset_term}",
        f"This regression{', weighted by H,' * submodel.weighted} asks whether the residuals still "
        "lean with H. "
        + "One coefficient serves both arms, with opposite signs. " * submodel.single
        + f"Epsilon is {each(fitted)}.",
        rows({"Y'": y, "Q, own arm": data.own(q), "H, own arm": data.own(h)}),
    )
    yield ExplainedStep(
        "Update the predictions",
        f"{link}Q*(a, W) = {link}Q(a, W) + epsilon[a]{term}",
        rf"{typeset} \bar Q^*(a, W) = {typeset} \bar Q(a, W) + \epsilon_a{typeset_term}",
        "Every row moves, under every arm"
        + ("." if submodel.linear else f", from a Q kept {nuisances.clipping:.2g} from 0 and 1."),
        rows(by_arm("Q", q) | by_arm("Q*", steps.scale(targeted, bounds))),
    )
    name = question.featured[0]
    row = question.parameters.names.index(name)
    terms = question.parameters.members[row].terms
    first = textbook(groups).linear(np.array([[terms.get(arm, 0.0) for arm in range(len(means))]]))
    repeats = f" The table has the median of {analysis.plan.repeats} such splits." * (
        analysis.plan.repeats > 1
    )
    yield ExplainedStep(
        "Average, and scale back",
        "mean[a] = low + (high - low) * average of Q*(a, W)",
        r"\hat\psi_a = \text{low} + (\text{high} - \text{low})"
        r"\, \frac{1}{n} \sum_i \bar Q^*(a, W_i)",
        f"The means are {each([mean.value for mean in means])}. So {name} is "
        f"{first.values[0]:.4g}.{repeats}",
        rows(by_arm("Q*, scaled back", targeted)),
    )
    _, error, low, high, _ = reported.figures(0.05)[:, row]
    how = (
        "from the bootstrap"
        if reported.working.draws is not None
        else "textbook"
        if analysis.variance == "ic"
        else "calibrated, which also counts the error of the models"
    )
    yield ExplainedStep(
        "Get the standard error from the influence curve",
        "D[a] = I(A = a) H(a, W) (Y - Q*(a, W)) + Q*(a, W) - mean[a]",
        r"D_a = I(A = a)\, H(a, W) \left(Y - \bar Q^*(a, W)\right) + \bar Q^*(a, W) - \hat\psi_a",
        f"D is each row's pull on the estimate. Its spread over the independent units gives {name} "
        f"the textbook standard error {first.std_err[0]:.4g}. The table's is {error:.4g} ({how}), "
        f"for a 95% interval of {low:.4g} to {high:.4g}.",
        rows({f"D for {name}": first.influence[0]}),
    )
