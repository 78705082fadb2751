"""Kinds of data. Each is a folder with a `reader.py` and a `modality.py`; see `protocols`.

The two are imported separately, and only on demand, so that preparing data never loads torch.
"""

from importlib import import_module
from typing import cast

from contraray.config.settings import Config
from contraray.modalities.parents import Inheriting, inherited_preprocessing
from contraray.modalities.protocols import Feed, Modality, Preprocessing, Reader


def reader_for(config: Config, preprocessing: Preprocessing | None = None) -> Reader:
    """Given a model's `preprocessing`, it reads new data as that model's training data was read."""
    create = import_module(f"{__name__}.{config.modality}.reader").create
    if preprocessing is None and (parent := inherited_preprocessing(config)) is not None:
        return cast(Reader, Inheriting(create(config, parent), config, parent))
    return create(config, preprocessing)


def check_settings(config: Config) -> None:
    """Refuse, before any work, what only the modality can judge, such as an encoder's name."""
    import_module(f"{__name__}.{config.modality}.modality").check(config)


def feed_for(name: str, preprocessing: Preprocessing) -> Feed:
    return import_module(f"{__name__}.{name}.modality").create(preprocessing)


def modality_for(name: str, preprocessing: Preprocessing) -> Modality:
    feed = feed_for(name, preprocessing)
    assert isinstance(feed, Modality)
    return feed
