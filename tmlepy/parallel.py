"""Two kinds of parallel work: threads inside one fit, and joblib across whole fits."""

import sys
from collections.abc import Callable, Iterable, Iterator, Reversible, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from numbers import Integral
from threading import Condition
from typing import Any

from tmlepy.errors import COLLECTED, TmlepyError
from tmlepy.lazy import load

QUIET_SECONDS = 2
MOST_BATCHES = 50


@dataclass(frozen=True)
class Resources:
    """The `n_jobs` and `progress` options. `n_jobs=None` follows `joblib.parallel_config`."""

    n_jobs: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise TmlepyError(
                f"n_jobs must be a number of workers, or -1 for every core, not {self.n_jobs!r}."
            )

    def bar(self, total: int, unit: str) -> Any:
        """Return a progress bar that appears if the work takes a while, and is no replicate."""
        shown = self.progress and COLLECTED.get() is None and _watched(sys.stderr)
        return load("tqdm").tqdm(
            total=total,
            desc=unit.capitalize() + "s",
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
            delay=QUIET_SECONDS,
            miniters=0,
            leave=False,
            # Left unsaid, it follows TQDM_DISABLE.
            **{} if shown else {"disable": True},
        )


def _watched(stream: Any) -> bool:
    """Whether it is a terminal or a notebook, and so no log file."""
    return stream is not None and (stream.isatty() or "ipykernel" in type(stream).__module__)


ALONE = Resources(n_jobs=1)


@dataclass
class Threads:
    """The threads that a fit shares between its models, their learners and their folds.

    A thread does its own jobs first. While it waits for those that others took, it takes the
    oldest job of any kind, so no thread is idle while there is work.
    """

    size: int = 1
    bar: Any = None
    stopped: bool = False
    _queued: dict[Future[Any], Callable[[], Any]] = field(default_factory=dict)
    _changed: Condition = field(default_factory=Condition)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Apply a function to each item. Calls may nest."""

        def job(item: Item) -> Result:
            self.checkpoint()
            return function(item)

        if self.size == 1:
            return [job(item) for item in items]
        own = {Future[Result](): partial(job, item) for item in items}
        with self._changed:
            self._queued |= own
            self._changed.notify_all()
        self.work(own)
        self.checkpoint()
        return [future.result() for future in own]

    def work(self, own: Reversible[Future[Any]]) -> None:
        """Do jobs until these are done. The last goes first, as libraries end with the slowest."""
        while True:
            with self._changed:
                if self.stopped or all(future.done() for future in own):
                    return
                if not self._queued:
                    self._changed.wait()
                    continue
                future = next(filter(self._queued.__contains__, chain(reversed(own), self._queued)))
                job = self._queued.pop(future)
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
            except BaseException:
                self.stop()
                raise
            with self._changed:
                self._changed.notify_all()

    def stop(self) -> None:
        """End all work at its next checkpoint."""
        with self._changed:
            self.stopped = True
            self._changed.notify_all()

    def checkpoint(self) -> None:
        """In long work: give up if the fit was interrupted, and keep the bar's clock running."""
        if self.stopped:
            raise CancelledError
        self.advance(0)

    def advance(self, steps: float) -> None:
        """Move the progress bar."""
        if self.bar is not None:
            self.bar.update(steps)


def _scikit_config() -> dict[str, Any]:
    """scikit-learn's settings, which no other thread or process inherits."""
    return load("sklearn").get_config() if "sklearn" in sys.modules else {}


@contextmanager
def threads(resources: Resources, steps: int) -> Iterator[Threads]:
    """Open the pool for a fit of `steps` learners."""
    with ExitStack() as stack:
        size = load("joblib").effective_n_jobs(resources.n_jobs or 1)
        shared = Threads(size=size, bar=stack.enter_context(resources.bar(steps, "learner")))
        if size > 1:
            stack.enter_context(load("threadpoolctl").threadpool_limits(1, "blas"))
            helpers = stack.enter_context(ThreadPoolExecutor(size - 1))
            # A helper waits for a job that is never done, and so takes whatever is queued.
            serve = partial(_apply, shared.work, _scikit_config(), [[Future[None]()]])
            for _ in range(size - 1):
                helpers.submit(copy_context().run, serve)
        stack.callback(shared.stop)  # After Ctrl-C too.
        yield shared


def replicate[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], resources: Resources, unit: str
) -> list[Result]:
    """Run independent fits through joblib, and so on whichever backend is active."""
    joblib = load("joblib")
    # Batches keep the data that `function` holds from being sent once per item.
    size = -(-len(items) // max(MOST_BATCHES, 4 * joblib.effective_n_jobs(resources.n_jobs)))
    apply = joblib.delayed(partial(_apply, function, _scikit_config()))
    jobs = (apply(items[start : start + size]) for start in range(0, len(items), size))
    # A backend that cannot yield results as they come leaves the bar still.
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    parallel = joblib.Parallel(resources.n_jobs, return_as="generator" if streams else "list")
    results: list[Result] = []
    with resources.bar(len(items), unit) as bar:
        for batch in parallel(jobs):
            results += batch
            bar.update(len(batch))
    return results


def _apply[Item, Result](
    function: Callable[[Item], Result], config: dict[str, Any], items: Sequence[Item]
) -> list[Result]:
    with load("sklearn").config_context(**config) if config else nullcontext():
        return [function(item) for item in items]
