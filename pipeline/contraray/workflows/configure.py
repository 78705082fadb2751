"""The settings for some data: its kind's default recipe, and what the user changed."""

import os
from functools import partial
from typing import Any

from contraray.config.loading import Overrides, default_space, load_config, override, pairs_of
from contraray.config.settings import Config, Data
from contraray.errors import InputError
from contraray.workflows.console import say


def configure(data: Any, recipe: str | os.PathLike[str] | None, overrides: Overrides) -> Config:
    config = load_config(recipe, overrides, partial(_kind_of, data))
    if recipe is None:
        say(f'Using the recipe "{config.modality}", the default for {config.modality} data')
    from contraray.modalities.detection import completed

    config = completed(config, data)
    if config.parents:
        from contraray.workflows.transfer import with_parents

        return with_parents(config, pairs_of(overrides))
    return config


def configure_search(
    data: Any, recipe: str | os.PathLike[str] | None, overrides: Overrides
) -> Config:
    """What the user sets is left out of the default space."""
    config, fixed = configure(data, recipe, overrides), pairs_of(overrides)
    space = default_space(config.modality)
    free = {k: v for k, v in space.items() if not any(f"{n}.".startswith(f"{k}.") for n in fixed)}
    if config.search.space or free == space:
        return config
    if not free:
        raise InputError(f"Nothing is left to search: {', '.join(space)} are all set.")
    return override(config, {"search.space": free})


def _kind_of(data: Any, settings: Data) -> str:
    from contraray.modalities.detection import kind_of  # Late, so that a typo is refused at once.

    return kind_of(data, settings)
