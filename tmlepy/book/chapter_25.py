"""Tables 25.2 and 25.3: the chance of success in four cycles of in vitro fertilization."""

import pandas as pd

from tmlepy.book.recipe import Recipe, Run, interval_figures
from tmlepy.questions.longitudinal.question import longitudinal
from tmlepy.simulation.cohorts import fertility

STAND_IN = (
    "The baseline covariates were drawn from private data; ours are independent, with the printed "
    "moments."
)


def _estimates(data: pd.DataFrame) -> dict[str, float]:
    """The regime is to go on. Only those without a success in the first cycle are at risk."""
    trying, first = data[data["L0"] == 0], data["L0"].mean()
    model = longitudinal(
        "Event(L1, L2, L3) ~ A0 + A1 + A2 | centre * embryos + age",
        trying,
        regimes={"go on": 1},
        times=3,
    )
    risks = (
        model.fit("glm", estimators=["gcomp", "tmle"], stratify=True, variance="ic")
        .summary_frame()
        .droplevel(0)
    )
    mle, tmle = first + (1 - first) * risks["estimate"]
    later = risks.loc["tmle"]
    variance = (1 - later["estimate"]) ** 2 * data["L0"].sem() ** 2 + (
        (1 - first) * later["std_err"]
    ) ** 2
    key, reach = "ivf_simulation_n3001", 1.96 * variance**0.5
    truth = fertility().truth["mean"]  # type: ignore[index]
    return {
        f"{key} mle": mle,
        f"{key} tmle": tmle,
        **interval_figures(f"{key} tmle", tmle - reach, tmle + reach, truth),
    }


def _shares(data: pd.DataFrame) -> dict[str, float]:
    shares = data.filter(regex=r"^[AL]\d").mean()
    return {
        f"ivf_simulation_n10000 empirical percent_{name.lower()}": 100 * share
        for name, share in shares.items()
    }


TABLES = {
    "25.2": Recipe(
        "Estimators of the chance of success",
        "the TMLE reproduces; the printed bias of the MLE is a super learner's",
        1000,
        lambda reps: [Run(fertility(), _estimates, 3001)],
        r".*",
        f"{STAND_IN} Sequential logistic regressions stand in for the super learner.",
        "Table 25.1's coefficients are in hundredths, and the first fluctuation's exp must be "
        "expit.",
    ),
    "25.3": Recipe(
        "The percent who go on, and who have succeeded, by cycle",
        "close, for the simulated half; the other is of private data",
        1,
        lambda reps: [Run(fertility(), _shares, 10_000)],
        r".*",
        STAND_IN,
        usual_reps=20,
    ),
}
