"""What every methods section shares: learners in words, the software and the references."""

import platform
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import Field, fields, is_dataclass
from functools import cache
from typing import Any, NamedTuple, Self

from tmlepy.errors import count, joined, prose
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.english import English
from tmlepy.inputs.formula import split_model
from tmlepy.lazy import load
from tmlepy.learners.base import Learner
from tmlepy.learners.ensemble import Risk
from tmlepy.learners.families import GLM_NAMES
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner
from tmlepy.learners.screening import Screened
from tmlepy.learners.sklearn_learner import SklearnLearner
from tmlepy.learners.wrappers import WhereSuited, Wrapper
from tmlepy.results.references import REFERENCES
from tmlepy.results.table import WIDTH

BOOK = "van der Laan and Rose, 2011"
TMLE = "targeted maximum likelihood estimation"
LEARNERS = {
    "mean": "the overall mean",
    "bayesglm": "a Bayesian generalized linear model",
    "stepwise": "stepwise regression",
    "lasso": "the lasso",
    "elastic_net": "the elastic net",
    "gam": "a generalized additive model",
    "mars": "multivariate adaptive regression splines",
    "dsa": "deletion/substitution/addition polynomial regression",
    "pairs": "a lasso with nonlinear terms and interactions",
    "thresholds": "a regression on indicators of thresholds",
    "hal": "the highly adaptive lasso",
    "kernel": "kernel ridge regression",
    "net": "a neural network",
    "xgboost": "gradient-boosted trees",
    "forest": "a random forest",
    "bart": "Bayesian additive regression trees",
}
LOSSES = {
    "squared_error": "squared error",
    "log": "negative log-likelihood",
    "variance": "variance of the estimated effect",
}


class Prose(str):
    """Paragraphs, split by blank lines, that display as themselves."""

    def __repr__(self) -> str:
        each = (textwrap.fill(one, WIDTH, break_on_hyphens=False) for one in self.split("\n\n"))
        return "\n\n".join(each)


class Study(NamedTuple):
    """What a methods section says of some data, without the data."""

    english: English
    outcome: str
    size: int
    terms: Sequence[str]
    design: Sequence[str]
    notes: Sequence[str]

    @classmethod
    def of(cls, encoded: EncodedData, notes: Sequence[str]) -> Study:
        terms, design = encoded.covariates.labels, encoded.baseline.columns.names
        size = len(encoded.data.y)
        return cls(encoded.english, encoded.outcome.description, size, terms, design, notes)

    def sentences(self) -> list[str]:
        return [
            f"The analysis included {count(self.size, 'observation')}",
            covariates(self.english.terms(self.terms, self.design)),
            *noted(self.notes, self.english),
        ]


type Paragraph = Callable[[], Iterable[str]]


class Written:
    """Results that keep a function for each paragraph of their methods, to be called on demand."""

    _methods: Sequence[Paragraph] = ()

    def _with_methods(self, *paragraphs: Paragraph) -> Self:
        self._methods = paragraphs
        return self

    def methods_text(self) -> str:
        """The methods section of a paper, with its references.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.super_learner("fev ~ age + ht", tp.datasets.load("fev")).fit(["mean", "glm"])
        >>> res.methods_text()[:16]
        'We predicted fev'
        """
        return section(write() for write in self._methods)


@cache
def version(package: str) -> str:
    return load("importlib.metadata").version(package)


def section(paragraphs: Iterable[Iterable[str]]) -> Prose:
    """Some paragraphs of sentences, then the software, and the works that they cite."""
    each = [" ".join(one.removesuffix(".") + "." for one in own if one) for own in paragraphs]
    text = "\n\n".join(filter(None, each))
    used = [f"NumPy {version('numpy')}", f"SciPy {version('scipy')}"]
    used += [f"scikit-learn {version('scikit-learn')}"] * ("scikit-learn" in text)
    if re.search("gradient-boosted|random forest|XGB", text):
        used.append(f"XGBoost {load('xgboost').__version__}")
    software = (
        f"We used tmlepy {load('tmlepy').__version__} in Python {platform.python_version()}, "
        f"with {joined(used)}."
    )
    cited = [work for citation, work in REFERENCES.items() if citation in text]
    return Prose("\n\n".join([text, software, *["References"] * bool(cited), *cited]))


def noted(notes: Iterable[str], english: English) -> list[str]:
    """Footnotes as a paper would have them, in which a row is an observation."""
    each = (english.spelled(prose(note)) for note in notes)
    return [re.sub(r"(?<=\d )row(?=s?\b)", "observation", one) for one in each]


def covariates(terms: Sequence[str]) -> str:
    if not terms:
        return "There were no covariates"
    return f"The covariate{'s were' if terms[1:] else ' was'} {joined(terms)}"


def regression(family: str | None) -> str:
    names = GLM_NAMES | {"multinomial": "multinomial logistic"}
    return f"{names.get(family, family)} regression" if family else "a generalized linear model"


def learner_words(learner: Learner, english: English) -> str:
    match learner := unwrapped(learner):
        case Screened():
            how = learner.screen
            if isinstance(how, str):
                how = "the lasso" if how == "lasso" else "correlation with the response"
            else:
                how = "a custom rule" if callable(how) else f"name ({joined(how)})"
            return f"{learner_words(learner.learner, english)} after screening by {how}"
        case SklearnLearner():
            package = type(learner.estimator).__module__.partition(".")[0]
            origin = "scikit-learn" if package == "sklearn" else "a scikit-learn interface"
            return f"{learner.label} (from {origin})"
        case SuperLearner():
            each = (learner_words(one, english) for one in learner.library.values())
            return f"an inner super learner (of {joined(each)})"
        case GLM(formula=str(formula)):
            terms = english.formula(split_model(formula)[1])
            return f"{regression(learner.family)} with {terms}"
        case GLM():
            return regression(learner.family)
    name = LEARNERS.get(getattr(learner, "name", ""), f"a custom learner ({learner.label})")
    own = ", ".join(_settings(learner))
    return f"{name} ({own})" if own else name


def _settings(learner: Learner) -> Iterator[str]:
    """Those that the user changed."""
    own: Sequence[Field[Any]] = fields(learner) if is_dataclass(learner) else ()
    for field in own:
        value = getattr(learner, field.name)
        if isinstance(value, int | float | str | tuple) and value != field.default:
            yield f"{field.name.replace('_', ' ')} {value}"


def unwrapped(learner: Learner) -> Learner:
    return unwrapped(learner.learner) if isinstance(learner, Wrapper) else learner


def library_words(library: SuperLearner, risks: Sequence[Risk], english: English) -> str:
    """The candidates that were tried, as these `risks` show, and how they were combined."""
    tried = {row.learner: row for row in risks}
    names = [name for name in tried or library.library if name in library.library]
    each = [
        learner_words(library.library[name], english)
        + " (which failed in fitting)" * bool(name in tried and tried[name].error)
        for name in names
    ]
    each += ["no adjustment"] * (len(tried) > len(names))
    if len(each) == 1:
        return each[0]
    listed = joined(each)
    if any(" and " in one for one in each):
        listed = f"{'; '.join(each[:-1])}; and {each[-1]}"
    how = "weighted average" if library.method == "convex" else "candidate"
    loss = LOSSES.get(str(library.loss), "value of a custom loss")
    if not risks and any(isinstance(one, WhereSuited) for one in library.library.values()):
        listed += " (as far as each suited the size of the data)"
    return (
        f"a super learner (van der Laan et al., 2007) that took the {how} with the least "
        f"cross-validated {loss} from a library of {listed}"
    )
