"""What a methods section says of an adaptive trial."""

from collections.abc import Sequence

from tmlepy.errors import count, joined
from tmlepy.questions.adaptive_trial.allocation import Allocation
from tmlepy.questions.adaptive_trial.enrolment import Layout, written
from tmlepy.results.prose import BOOK, TMLE, Study, noted


def about_design(layout: Layout, rule: Allocation, study: Study, binary: bool) -> list[str]:
    english, (control, treated) = study.english, map(written, layout.arms)
    within = f" within each stratum of {english.term(layout.strata)}" if layout.strata else ""
    if rule.fixed is None:
        how = (
            f"one half until each arm had {count(rule.burn_in, 'outcome')}"
            f"{' in every stratum' * rule.wait_for_all}. It was then adapted in proportion to the "
            f"arms' residual standard deviations, between {rule.floor:g} and {1 - rule.floor:g}"
        )
    else:
        how = f"fixed at {joined(f'{p:.3g}' for p in rule.fixed)}"
    return [
        f"We estimated the {'risk' if binary else 'mean'} of "
        f"{english.spelled(study.outcome)} under each arm of {layout.treatment} "
        f"({treated} versus {control}) in a randomized trial",
        f"Under the protocol, the probability of treatment{within} was {how}",
        f"The analysis included {count(study.size, 'patient')}",
        *noted(study.notes, english),
        "Leaving out missing outcomes assumes that they were missing completely at random"
        * any("missing outcome" in note for note in study.notes),
    ]


def about_analysis(
    layout: Layout, study: Study, binary: bool, calibrated: bool, looks: Sequence[int]
) -> list[str]:
    english, form = study.english, "logistic" if binary else "linear"
    terms = f"terms for {joined([layout.treatment, *english.terms(study.terms)])}"
    terms = english.formula(layout.outcome_model) if layout.outcome_model else terms
    return [
        f"We used {TMLE} for adaptive designs ({BOOK})",
        f"The working model for the outcome was a weighted {form} regression with {terms}"
        + ", fitted separately in each stratum that had enough data" * bool(layout.strata),
        f"It was updated by a {form} fluctuation, weighted by the inverse of each patient's "
        "recorded randomization probability, which was not truncated",
        "Standard errors were estimated from the influence curve, whose terms form a martingale"
        + ", with corrections for small samples" * calibrated,
        f"Analyses were planned at {joined(map(str, looks))} patients. The intervals and p-values "
        "of this one were not adjusted for them"
        if len(looks) > 1
        else "",
    ]
