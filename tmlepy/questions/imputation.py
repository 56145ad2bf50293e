"""Ask a question of every imputed data set, and pool the answers."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, cast

import numpy as np

from tmlepy.arrays import Ints
from tmlepy.errors import Note, TmlepyError, check_count, collecting, count, joined, warn
from tmlepy.inputs.codes import check_codes
from tmlepy.inputs.columns import Column
from tmlepy.inputs.expressions import UNKNOWN_NAME, Factor
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.gaps import Gaps
from tmlepy.inputs.imputed import Impute, Imputed, is_long
from tmlepy.inputs.scopes import carrying
from tmlepy.parallel import Resources, replicate
from tmlepy.questions.base import Described, Question
from tmlepy.results.imputation import Filled, Imputation

RUBIN = "by Rubin's rules (Rubin, 1987)"

type Ask = Callable[[Frame], Question]
# It gives a completed table, and the rows from which any drawn columns took their values.
type Job = Callable[[], tuple[Frame, Mapping[str, Ints]]]


def imputable[**Arguments, Asked](ask: Callable[Arguments, Asked]) -> Callable[Arguments, Asked]:
    """Let a question take imputed data, and ``missing="impute"``."""
    loose = cast(Callable[..., Any], ask)

    @functools.wraps(ask)
    def asking(formula: str, data: Any, **options: Any) -> Any:
        data, how = Imputed(data) if is_long(data) else data, options.get("missing")
        how = Impute() if isinstance(how, str) and how == "impute" else how
        brought, drawn = isinstance(data, Imputed), isinstance(how, Impute)
        if brought and drawn:
            raise TmlepyError("These data are imputed already. Leave out missing=.")
        if not (brought or drawn):
            return loose(formula, data, **options)
        # With stand-ins in any gaps, the question is checked at once and says what it uses.
        options |= {"missing": "impute"} if drawn else {}
        table = Frame.of(data.frames[0] if brought else data)
        question = loose(formula, table, **options)
        sets: Brought | Drawn
        if isinstance(how, Impute):
            auxiliary = [table.find(name, "auxiliary") for name in how.auxiliary]
            check_codes(map(Factor.column, auxiliary), table)
            if not (gaps := question._gaps(table, auxiliary)).holed:
                if auxiliary:
                    warn("auxiliary has no effect, as there is nothing to impute.")
                return question
            sets = Drawn(gaps, how)
        else:
            sets = Brought(data, table, question._columns())
        each = partial(loose, formula, **options | question._chosen)
        return ImputedQuestion(question, each, carrying(each, formula, options), sets)

    return cast(Callable[Arguments, Asked], asking)


class Brought:
    """The user's own sets. Of the `columns` that a question reads, those that all sets have alike
    are read only from the `first`. `share` is the largest share of any column that is imputed."""

    def __init__(self, data: Imputed, first: Frame, columns: Sequence[str]) -> None:
        tables = [first, *map(Frame.of, data.frames[1:])]
        self._filled, alike = dict[str, Filled](), dict[str, Column]()
        original = None if data.original is None else Frame.of(data.original)
        for name in (name for name in columns if name in first.names):
            own, *others = each = [table.stored(name) for table in tables]
            # The imputed cells are those that set 0 lacks, and those in which the sets differ.
            gaps = np.zeros(len(first), dtype=bool)
            if original is not None and len(original) == len(first):
                gaps |= original.missing(name) & ~first.missing(name)
            if not gaps.any() and all(own.array.equals(one.array) for one in others):
                alike |= {name: first[name]} if name in first.columns else {}
                continue
            values = np.array([one.to_numpy(object, na_value=None) for one in each])
            gaps |= (values != values[0]).any(axis=0)
            if gaps.any():
                self._filled[name] = Filled.of(own[~gaps], values[:, gaps], first.index, gaps)
        self._tables = [table.with_columns(alike) for table in tables]
        self.share = max((float(one.gaps.mean()) for one in self._filled.values()), default=0.0)
        self.note = Note(
            f"The data are {len(tables)} imputed sets, pooled by Rubin's rules.",
            f"We analysed {len(tables)} imputed data sets, and pooled the estimates {RUBIN}.",
        )

    def jobs(self, seed: int) -> list[Job]:
        return [partial(_as_it_is, table) for table in self._tables]

    def filled(self, draws: Sequence[Mapping[str, Ints]]) -> dict[str, Filled]:
        return self._filled


def _as_it_is(table: Frame) -> tuple[Frame, Mapping[str, Ints]]:
    return table, {}


class Drawn:
    """Sets from chained equations."""

    def __init__(self, gaps: Gaps, how: Impute) -> None:
        self.gaps, self.how = gaps, how
        self.share = max(float(gaps.chain.variables[k].gaps.mean()) for k in gaps.holed)
        sizes: dict[str, int] = {}
        for number, one in gaps.holed.items():
            sizes[one.name] = sizes.get(one.name, 0) + int(gaps.chain.variables[number].gaps.sum())
        each = [f"{name} ({count(size, 'value')})" for name, size in sizes.items()]
        holed = ", ".join(each)
        helpers = f", as well as {', '.join(map(str, how.auxiliary))}" * bool(how.auxiliary)
        self.note = Note(
            f"Gaps in {holed} are taken to be missing at random, and are imputed {how.sets} "
            "times by chained equations with predictive mean matching. The models hold the "
            f"outcome, the treatment, the covariates and their interactions{helpers}. The sets "
            "are pooled by Rubin's rules.",
            f"Missing values of {joined(each)} were assumed to be missing at random, and were "
            f"imputed {how.sets} times by chained equations ({count(how.cycles, 'cycle')}) with "
            "predictive mean matching. The imputation models included the outcome, the treatment, "
            f"the covariates and their interactions{helpers}. Estimates were pooled {RUBIN}.",
        )

    def jobs(self, seed: int) -> list[Job]:
        return [partial(self._completed, seed, number) for number in range(self.how.sets)]

    def _completed(self, seed: int, number: int) -> tuple[Frame, Mapping[str, Ints]]:
        sources = self.gaps.draw(self.how.cycles, np.random.default_rng([seed, number]))
        return self.gaps.table.borrowing(sources), sources

    def filled(self, draws: Sequence[Mapping[str, Ints]]) -> dict[str, Filled]:
        table, found = self.gaps.table, {}
        for name, source in draws[0].items():
            column, gaps = table.stored(name), source != np.arange(len(source))
            used = np.unique([one.rows for one in self.gaps.measures if one.name == name])
            values = column.to_numpy(object)[[one[name][gaps] for one in draws]]
            found[name] = Filled.of(column.iloc[used[used >= 0]], values, table.index, gaps)
        return found


class ImputedQuestion(Described):
    """A question about several completed data sets. Print it to read it; `fit` answers it."""

    def __init__(self, question: Question, ask: Ask, sent: Ask, sets: Brought | Drawn) -> None:
        """`ask` reads a set here, and `sent` does so on a worker."""
        self._question, self._ask, self._sent, self._sets = question, ask, sent, sets

    def __getattr__(self, name: str) -> Any:
        """What else a question shows, such as its `grid`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._question, name)

    def _statement(self) -> Iterator[str]:
        yield from self._question._statement()
        yield self._sets.note

    def fit(
        self, *learners: Any, n_jobs: int | None = None, progress: bool = True, **options: Any
    ) -> Any:
        """Fit every set with the options of the question's own ``fit``, and pool the answers.

        `seed` also sets the imputations, and `n_jobs` shares out the sets.
        """
        check_count("seed", seed := options.get("seed", 0), 0)
        options |= {"n_jobs": 1, "progress": False}
        fit = partial(_fit_set, self._sets.share, learners, options)
        jobs, done = [*enumerate(self._sets.jobs(seed), 1)], None
        try:
            sent = carrying(partial(fit, self._sent), learners, options)
            done = replicate(sent, jobs, Resources(n_jobs, progress), "imputed set")
        except TmlepyError as error:
            if UNKNOWN_NAME not in str(error):
                raise
        if done is None:  # A name that could not be sent may still be known here.
            done = replicate(partial(fit, self._ask), jobs, Resources(1, progress), "imputed set")
        sets, draws, messages = zip(*done, strict=True)
        imputation = Imputation(self._sets.note, partial(self._sets.filled, draws))
        results = sets[0]._pooled(sets, imputation)
        for message in dict.fromkeys(chain(*messages, map(str, results._serious()))):
            warn(message)
        return results


def _fit_set(
    share: float,
    learners: Sequence[Any],
    options: Mapping[str, Any],
    ask: Ask,
    job: tuple[int, Job],
) -> tuple[Any, Mapping[str, Ints], list[str]]:
    """One set's results, its donors, and the warnings that pooled results would not repeat."""
    number, (table, draw) = job[0], job[1]()
    try:
        with collecting() as messages:
            question = ask(table)
            question._imputed = share
            results = question.fit(*learners, **options)
    except TmlepyError as error:
        if number == 1:
            raise
        raise TmlepyError(f"In imputed set {number}: {error}") from error
    findings = {*map(str, results._serious())}
    return results, draw, [message for message in messages if message not in findings]
