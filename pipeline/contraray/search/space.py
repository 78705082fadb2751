"""A search space, as Optuna's distributions and as changes to a config."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from optuna import distributions

from contraray.config.loading import default_space, flatten, override
from contraray.config.search import Range, Search
from contraray.config.settings import Config
from contraray.errors import InputError

_FIXED = ("modality", "cluster", "storage", "mlflow", "evaluation", "search", "data")


class Space:
    """A choice is known to Optuna by its place in the list, so it can be any value or section."""

    def __init__(self, config: Config) -> None:
        search = config.search
        given = search.space or Search(space=default_space(config.modality)).space or {}
        is_grid = search.sampler == "grid"
        self.options = {
            name: _points(each) if is_grid and isinstance(each, Range) else each
            for name, each in given.items()
        }
        for name, option in self.options.items():
            if name.partition(".")[0] in _FIXED:
                raise InputError(f"{name} can't be searched: trials' scores would not compare.")
            values = [option.low, option.high] if isinstance(option, Range) else option
            _check(config, name, values)
        self.distributions = {name: _distribution(each) for name, each in self.options.items()}

    def settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: option[params[name]] if isinstance(option, list) else params[name]
            for name, option in self.options.items()
        }

    def grid(self) -> list[int]:
        """How many values each setting has."""
        return [len(option) for option in self.options.values() if isinstance(option, list)]


def _check(config: Config, name: str, values: list[Any]) -> None:
    """A value may be valid only beside another of the space, so one that fits is enough."""
    errors = []
    for value in values:
        try:
            override(config, flatten({name: value}))
        except InputError as error:
            errors.append(error)
    if len(errors) == len(values):
        raise InputError(f"In search.space: {errors[0] if errors else f'{name} has no choices.'}")


def _is_whole(span: Range) -> bool:
    return isinstance(span.low, int) and isinstance(span.high, int) and span.high - span.low > 1


def _points(span: Range) -> list[Any]:
    arguments = span.low, span.high, span.points
    values = np.geomspace(*arguments) if span.log else np.linspace(*arguments)
    rounded = [round(x) if _is_whole(span) else float(f"{x:.4g}") for x in values.tolist()]
    return list(dict.fromkeys(rounded))


def _distribution(option: Range | list[Any]) -> distributions.BaseDistribution:
    if isinstance(option, list):
        return distributions.CategoricalDistribution(range(len(option)))
    if _is_whole(option):
        return distributions.IntDistribution(int(option.low), int(option.high), option.log)
    return distributions.FloatDistribution(option.low, option.high, option.log)
