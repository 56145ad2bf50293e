"""What a methods section says of a prediction."""

from collections.abc import Sequence

from tmlepy.errors import prose
from tmlepy.learners.ensemble import Risk
from tmlepy.learners.library import SuperLearner
from tmlepy.results.prose import Study, library_words


def about_data(what: str, study: Study) -> list[str]:
    return [f"We predicted {study.english.spelled(what)}", *study.sentences()]


def about_fit(
    library: SuperLearner,
    risks: Sequence[Risk],
    folds: int,
    seed: int,
    nested: bool,
    study: Study,
    note: str = "",
) -> list[str]:
    return [
        f"We used {library_words(library, risks, study.english)}",
        f"Cross-validation was in {folds} folds (seed {seed})",
        "Performance was measured on each fold, after repeating the whole fit without it"
        if nested or not library.tunes
        else "Performance was measured on the folds that also served to tune and weight the "
        "learners, and so is slightly optimistic",
        prose(note),
    ]
