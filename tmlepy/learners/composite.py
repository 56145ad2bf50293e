"""Reach inside a scikit-learn pipeline, search or ensemble, to seed and weigh its parts."""

import inspect
from collections.abc import Iterator
from typing import Any

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.lazy import load

WEIGHT = "sample_weight"


def parts(whole: Any) -> Iterator[Any]:
    """An object and every estimator or splitter in it, down to the candidates of a search."""
    if isinstance(whole, dict | list | tuple):
        for one in whole.values() if isinstance(whole, dict) else whole:
            yield from parts(one)
    # A frozen estimator is not copied, so it must not be changed.
    elif not isinstance(whole, type | str | load("sklearn.frozen").FrozenEstimator):
        if hasattr(whole, "fit") or hasattr(whole, "split"):
            yield whole
        if hasattr(whole, "get_params"):
            yield from parts(_settings(whole))


def _settings(part: Any) -> dict[str, Any]:
    if not hasattr(part, "get_params"):
        return getattr(part, "__dict__", {})
    return {name: value for name, value in part.get_params().items() if "__" not in name}


def seeded(given: Any, seed: int) -> Any:
    """An unfitted copy of an estimator or a splitter, with no `random_state` left at None."""
    copy = load("sklearn.base").clone(given, safe=False)
    for part in parts(copy):
        for name, value in _settings(part).items():
            if name.endswith("random_state") and value is None:
                getattr(part, "set_params", vars(part).update)(**{name: seed % 2**31})
    return copy


def last_step(estimator: Any) -> tuple[str, Any]:
    """What ends any nested pipelines, after the prefix that addresses it."""
    if not hasattr(estimator, "steps"):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, last = last_step(step)
    return f"{name}__{prefix}", last


def fit_weighted(estimator: Any, x: Any, y: Any, weights: Floats) -> None:
    """Route the weights to every part that takes them or, failing that, to the last step."""
    configured = load("sklearn").config_context
    with configured(enable_metadata_routing=True, enable_metadata_auto_requests=True):
        if _routes(estimator):
            estimator.fit(x, y, sample_weight=weights)
            return
    prefix, last = last_step(estimator)
    searches = isinstance(last, load("sklearn.model_selection._search").BaseSearchCV)
    fitted = last.estimator if searches else last
    accepted = inspect.signature(fitted.fit).parameters.values()
    if hasattr(fitted, "steps") or not any(
        one.name == WEIGHT or one.kind is one.VAR_KEYWORD for one in accepted
    ):
        raise TmlepyError(
            f"{type(last_step(fitted)[1]).__name__} cannot be fitted with weights"
            f"{' inside a search' * searches}, which weighted rows need, and so does a classifier "
            "of fractions. Use another learner."
        )
    with configured(enable_metadata_routing=False):
        estimator.fit(x, y, **{prefix + WEIGHT: weights})


def _routes(estimator: Any) -> bool:
    """Have the parts request weights, and say if they will then reach all those that predict."""
    routing = load("sklearn.utils.metadata_routing")
    read, found = routing.get_routing_for_object, list(parts(estimator))
    try:
        # Only scikit-learn's own classes make the request unasked.
        for part in found:
            for method in ("fit", "score"):
                requests = getattr(getattr(read(part), method, None), "requests", {})
                if requests.get(WEIGHT, True) is None:
                    getattr(part, f"set_{method}_request")(sample_weight=True)
                elif requests.get(WEIGHT, True) is not True and method == "fit":
                    _check_may_decline(part)
        return isinstance(read(estimator), routing.MetadataRouter) and all(
            read(part).consumes("fit", [WEIGHT]) for part in found if hasattr(part, "predict")
        )
    except NotImplementedError:  # AdaBoost has no routing.
        return False


def _check_may_decline(part: Any) -> None:
    if hasattr(part, "predict"):
        raise TmlepyError(
            f"{type(part).__name__} declines the weights that this fit needs. Give it "
            "set_fit_request(sample_weight=True)."
        )
