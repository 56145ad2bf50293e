"""Chapter 20's tables: estimators of survival, and the C-TMLE, as positivity fails."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from tmlepy.book.recipe import Recipe, Run, book_survival, interval_figures, survival_figures
from tmlepy.questions.survival.question import survival
from tmlepy.results.results import Results
from tmlepy.simulation.censored import sparse_limits, sparse_survival

ROWS, PARAMETER = 500, "survival[1] at 2"
COVARIATES = [f"W{number}" for number in range(1, 6)]
CORRECT = "~ C(t) + A + W1 + W2 + W3"
HAZARDS = {"correct": CORRECT, "misspecified": "~ C(t) + A + W5"}
LABELS = {
    "no": "no_eta",
    "medium": "medium_eta",
    "high": "high_eta",
    "confounder": "high_eta_confounder",
}
RIVALS = {"tmle": "tmle", "mle": "gcomp", "ipcw": "iptw_ht", "aipcw": "aiptw"}
SEARCH_SHARE, MOST_RESAMPLES = 0.1, 200


@dataclass(frozen=True)
class SurvivalFits:
    """One `part` of a table: the "rivals", the "search" or the "bootstrap".

    `culprit` is the covariate that some rivals leave out of g.
    """

    part: str
    violation: str
    culprit: str
    reps: int

    def __call__(self, data: pd.DataFrame) -> dict[str, float]:
        label, (truth, variance) = LABELS[self.violation], sparse_limits(self.violation)
        if self.part == "bootstrap":
            return self._intervals(f"{label}_n500", next(self._fits(data, CORRECT)), truth)
        figures = {f"{label}_n500 efficiency_bound rmse": (variance / ROWS) ** 0.5}
        for name, hazard in HAZARDS.items():
            scenario = f"{label}_q_{name}_n500"
            for results in self._fits(data, hazard):
                figures |= survival_figures(scenario, results, PARAMETER, truth)
                for key in (f"{scenario} {one}" for one in results.estimators):
                    figures[f"{key} mse_over_bound"] = (figures[key] - truth) ** 2 * ROWS / variance
                if self.part == "search":
                    figures |= _moves(f"{scenario} ctmle", results.path)
        return figures

    def _fits(self, data: pd.DataFrame, hazard: str) -> Iterator[Results]:
        question = f"Surv(time, status) ~ A | {' + '.join(COVARIATES)}"
        model = survival(question, data, times=2, scale="survival")
        fit = partial(
            model.fit, "glm", outcome_model=hazard, censoring_model=CORRECT, variance="ic"
        )
        if self.part == "search":
            terms = " + ".join(
                f"I({name} > {cut:.3f})"
                for name in COVARIATES
                for cut in data[name].quantile([0.33, 0.66])
            )
            full = self.reps > 2
            yield fit(
                treatment_model=f"~ {terms}",
                censoring_model=f"~ C(t) + A + {terms}" if full else "mean",
                estimators={
                    "ctmle": book_survival("ctmle", search="preordered", patience=10 if full else 1)
                },
                folds=None if full else 2,
            )
            return
        rivals = RIVALS if self.part == "rivals" else {"tmle": "tmle"}
        yield fit(estimators={row: book_survival(name) for row, name in rivals.items()})
        without = {
            f"{row}_without_{self.culprit.lower()}": book_survival(RIVALS[row])
            for row in ("aipcw", "tmle")
        }
        yield fit(treatment_model=f"~ . - {self.culprit}", estimators=without)

    def _intervals(self, scenario: str, results: Results, truth: float) -> dict[str, float]:
        resampled = results.bootstrap(min(MOST_RESAMPLES, 10 * self.reps), progress=False)
        plain, row = (one.summary_frame().loc[(PARAMETER, "tmle")] for one in (results, resampled))
        margin, key = 1.96 * row["std_err"], f"{scenario} tmle"
        return (
            interval_figures(f"{key}_quantile_bootstrap", row["ci_lower"], row["ci_upper"], truth)
            | interval_figures(
                f"{key}_wald_bootstrap", row["estimate"] - margin, row["estimate"] + margin, truth
            )
            | interval_figures(
                f"{key}_wald_influence_curve", plain["ci_lower"], plain["ci_upper"], truth
            )
        )


def _moves(key: str, path: pd.DataFrame) -> dict[str, float]:
    moves = int(path["chosen"].idxmax())
    terms = " ".join(path["term"].iloc[1 : moves + 1])
    shares = {f"{key} share_{name.lower()}_selected": float(name in terms) for name in COVARIATES}
    return {f"{key} mean_moves": moves, f"{key} share_zero_moves": float(moves == 0), **shares}


def _runs(parts: Sequence[str], violations: Sequence[str], reps: int) -> list[Run]:
    culprit = "W1" if "confounder" in violations else "W4"
    shares = dict(zip(parts, (1, SEARCH_SHARE), strict=False))
    return [
        Run(sparse_survival(one), SurvivalFits(part, one, culprit, reps), ROWS, share=share)
        for one in violations
        for part, share in shares.items()
    ]


SETTINGS = (
    "Samples of 500 rows, followed for six periods; true survival under treatment at time 2 is "
    "0.462. Hazards have an intercept for each period, and the misspecified one only A and W5. "
    "The weights have no bound. "
)
SEARCH = (
    "The C-TMLE offers g and the censoring model indicators of each covariate's 33rd and 66th "
    "percentiles. It orders them once, with no screen, and stops 10 moves after the best. A trial "
    "run of two replicates searches only g, on 2 folds, and stops 1 move after."
)
CAUTION = (
    "The book leaves its C-TMLE's folds, coding and penalty unstated, and ours penalizes the "
    "variance of the difference between the arms, so its rows need not agree. "
)
BOUNDS = (
    "RE is the MSE over the efficiency bound, so larger is worse. We use the true bounds, which "
    "under poor overlap are above the printed ones."
)
COVERAGE = (
    "The TMLE's influence curve is taken at the targeted fit, as the book prescribes. Under poor "
    "overlap, the printed coverage is nearer that of the curve at the initial fit."
)


def _comparison(title: str, status: str, caution: str, violations: Sequence[str]) -> Recipe:
    return Recipe(
        title,
        status,
        500,
        partial(_runs, ("rivals", "search"), violations),
        r"(?P<block>.*?)(?:_(?P<column>q_[a-z]+))?_n500",
        f"{SETTINGS}{SEARCH} It runs on {SEARCH_SHARE:.0%} of the replicates.",
        CAUTION + caution,
        usual_reps=160,
    )


def _search(title: str, violations: Sequence[str]) -> Recipe:
    return Recipe(
        title,
        "partly: our C-TMLE makes more moves under a right hazard, and fewer under a wrong one",
        500,
        partial(_runs, ("search",), violations),
        r"(?P<block>.*?)_(?P<row>q_[a-z]+)_n500",
        SETTINGS + SEARCH,
        CAUTION
        + "After the mean number of moves come the shares of samples with none, and with each "
        "covariate.",
        usual_reps=30,
    )


def _family(numbers: str, cause: str, violations: Sequence[str]) -> dict[str, Recipe]:
    where = f"when {cause} violates positivity"
    recipes = (
        _comparison(f"Mean estimates of survival {where}", "close", "", violations),
        _comparison(f"Errors of survival {where}", "close", BOUNDS, violations),
        _search(f"The C-TMLE's moves {where}", violations),
        _comparison(
            f"Intervals for survival {where}",
            "close; under poor overlap the TMLE's intervals are shorter",
            COVERAGE,
            violations,
        ),
    )
    return dict(zip(numbers.split(), recipes, strict=True))


TABLES = {
    **_family("20.1 20.2 20.3 20.7", "an instrument", ("no", "medium", "high")),
    **_family("20.4 20.5 20.6 20.8", "a confounder", ("no", "confounder")),
    "20.9": Recipe(
        "Bootstrap and influence-curve intervals for the TMLE",
        "approximately: the book does not name its hazard model",
        500,
        partial(_runs, ("bootstrap",), ("high",)),
        r".*",
        f"{SETTINGS}The violation is high and the hazard model correct. Each bootstrap has "
        f"{MOST_RESAMPLES} resamples, or 10 for each replicate if that is fewer.",
        COVERAGE,
        usual_reps=40,
    ),
}
