"""The explanation of an adaptive trial's analysis."""

import numpy as np

from tmlepy.errors import check_choice
from tmlepy.inference.reported import Reported
from tmlepy.inputs.rows import Alignment
from tmlepy.inputs.treatment import Arms
from tmlepy.questions.adaptive_trial.allocation import (
    Allocation,
    Patients,
    targeted_means,
    targeting,
)
from tmlepy.results.explanation import NO_ROWS, Explanation, Shown, first_of_each, for_each, step
from tmlepy.results.retelling import SPREAD, combining, verdict
from tmlepy.results.retold_stages import PREDICTION


def retold(
    patients: Patients,
    allocation: Allocation,
    arms: Arms,
    variance: str,
    title: str,
    alignment: Alignment,
    reported: Reported,
    name: str,
    all_rows: bool,
) -> Explanation:
    parameters, y, binary = reported.parameters, patients.y, patients.binary
    check_choice("parameter", name, parameters.names)
    place, means = parameters.names.index(name), targeted_means(patients, allocation, False)
    found = parameters.on_natural_scale(parameters.derive(means, patients.event_counts))
    fit = allocation.working_fit(patients)
    update = targeting(patients, fit)
    rows = first_of_each(patients.arm == np.c_[:2], 2)
    table = Shown.of(np.arange(len(y)) if all_rows else rows, alignment).table
    h, names = update.part.covariates.sum(axis=0), parameters.names[:2]

    def by_arm(**columns: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
        return {(names[arm], k): own[arm] for arm in range(2) for k, own in columns.items()}

    link, spread = r"\operatorname{logit} " * binary, "1" if binary else r"\sigma^2(a, V)"
    moved = rf"{link}\bar Q(a, W) + \epsilon_a H(a, V)"
    weights = update.part.weights.sum(axis=0)
    steps = [
        step(
            "State the question",
            [r"\psi_a = E[Y(a)]"],
            [
                f"Y(a) is the outcome that a patient would have with {arms.name} = a. W stands for "
                f"the covariates and V for the stratum. These steps follow {name}, in the "
                f"{len(y):,} patients with an outcome."
            ],
            NO_ROWS,
        ),
        step(
            "Predict the outcome",
            [PREDICTION],
            [
                f"The working model is a {'logistic' if binary else 'linear'} regression, within "
                "each stratum that is large enough. Its rows are weighted to stand for one fixed "
                "design, though the allocation changed."
            ],
            table(by_arm(Q=fit.q)),
        ),
        step(
            "Build the clever covariate",
            [rf"H(a, V) = \frac{{{spread}}}{{g^*(a \mid V)}}", r"u = \frac{1}{g \, H(A, V)}"],
            [
                "No treatment model is needed: g is the recorded probability of the arm that a "
                "patient received. g* is the Neyman allocation that these data suggest.",
                "Sigma squared is the residual variance by arm and stratum." * (not binary),
            ],
            table({("", "g"): patients.g, ("", "u"): weights} | by_arm(H=h)),
        ),
        step(
            "Fit epsilon",
            [rf"{link}E[Y \mid A = a, W] = {moved}"],
            [f"Each patient has the weight u. Epsilon is {for_each(update.epsilon, names)}."],
            table({"A": patients.arm, "Y": y, "Q": patients.own(fit.q), "H": patients.own(h)}),
        ),
        step(
            "Update the predictions, and average them",
            [
                rf"{link}\bar Q^*(a, W) = {moved}",
                r"\hat\psi_a = \frac{1}{n} \sum_i \bar Q^*(a, W_i)",
            ],
            [f"The averages are {for_each(means.values, names)}."],
            table(by_arm(Q=fit.q, **{"Q*": update.targeted})),
        ),
        *combining(parameters.members[place], names.__getitem__, means.values, found.values[place]),
        step(
            "Get the standard error from the influence curve",
            [r"D(\psi_a) = \frac{I(A = a)}{g} \, (Y - \bar Q^*) + \bar Q^* - \hat\psi_a", SPREAD],
            [
                "Each allocation rests on earlier patients, but given those a patient's D has mean "
                f"zero, so the squares still add up. D for {name} gives the textbook standard "
                f"error {found.std_err[place]:.4g}.",
                verdict(reported, place, variance),
            ],
            table({("", "D"): found.influence[place]}),
        ),
    ]
    return Explanation(f"{title}: the TMLE, step by step", steps)
