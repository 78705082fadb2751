"""From what a user calls a model to the model."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from contraray.config.contrast import Contrast
from contraray.config.loading import Overrides, data_settings, fill_unset, override, pairs_of
from contraray.config.settings import Config, Data
from contraray.environment import home
from contraray.errors import InputError, UnknownModelError
from contraray.modalities import reader_for
from contraray.modalities.detection import Glimpse, kind_of
from contraray.modalities.protocols import Reader
from contraray.model import Model, saved_encoder
from contraray.reading.columns import has_columns, usual_column
from contraray.workflows.console import say

Named = str | os.PathLike[str] | Model


def load(model: Named, device: str | None = None) -> tuple[Model, str]:
    """The model and its exact name. A folder counts only if it holds an encoder, since a model is
    often named after the folder of its data."""
    if isinstance(model, Model):
        return model, model.uri
    opened, uri = _opened(model, device)
    opened.uri = uri
    return opened, uri


def _opened(model: str | os.PathLike[str], device: str | None) -> tuple[Model, str]:
    folder = Path(model).expanduser()
    if saved_encoder(folder) or isinstance(model, os.PathLike):
        return Model.load(folder, device), str(folder.resolve())
    from contraray.registry.models import pull

    with tempfile.TemporaryDirectory() as scratch:
        try:
            pulled, uri = pull(model, Path(scratch))
        except UnknownModelError as error:
            raise InputError(f"{error}{_why_unknown(model)}") from None
        return Model.load(pulled, device), uri


def _why_unknown(name: str) -> str:
    if "/" not in name and (home() / "runs" / name).is_dir():
        return "\nIts training is unfinished. Run that command again to go on."
    if Path(name).is_dir():
        return "\nThe folder of that name holds no model. MODEL comes before DATA."
    return ""


def tower_for(
    model: Model, data: Any, name: str | None, overrides: Overrides, usual: str = "left"
) -> str:
    """The tower that was named, or else that of the data's kind, or of the column that it has."""
    if name is None and len(model.towers) > 1:
        reading = data_settings(pairs_of(overrides))
        if usual in model.towers:
            chosen = reading.text_column or reading.image_column
            names = [chosen] if chosen else shared_names(data, model.config.data, reading)
            fitting = model.columns_in(names) or [usual]
            name = usual if usual in fitting else next(iter(fitting))
        else:
            name = kind_of(data, reading)
    return next(iter(model.side(name or "left").towers))


def reading_for(
    model: Model, data: Any, overrides: Overrides, as_pairs: bool = False
) -> tuple[Config, Reader]:
    """The model's own settings, less those that only suited its training data, and its own reader:
    for its first tower's kind of data or, with `as_pairs`, for pairs."""
    trained, first, last = model.config, model.tower.plan, model.side("right").tower.plan
    own: dict[str, Any] = {
        "modality": first.kind,
        "data": Data(seed=trained.data.seed, holdout=trained.data.holdout).model_dump(),
        "encoder": first.encoder.model_dump(mode="json"),
        **Contrast().model_dump(mode="json"),
    }
    preprocessing = first.preprocessing
    if as_pairs:
        own |= {"modality": "pair", "pairing": {"kind": "columns"}, "negatives": {"views": "other"}}
        own |= {"pair.left": first.kind, "pair.right": last.kind, "data.holdout": 0}
        preprocessing = {"towers": {"left": first.preprocessing, "right": last.preprocessing}}
    unchanged = override(trained, own)
    config = override(unchanged, overrides)
    names = shared_names(data, trained.data, config.data)
    columns = columns_in_common(trained.data, ("id", "label"), names)
    if as_pairs:
        columns |= columns_in_common(trained.data, ("left", "right"), names)
    else:
        columns |= _own_column(model, names, trained.data, config.data)
    config = fill_unset(config, columns)
    reader = reader_for(config, preprocessing)
    is_reshaped = any(config.shaping(t.kind) != unchanged.shaping(t.kind) for t in (first, last))
    if config.modality != own["modality"] or is_reshaped:
        raise InputError("A model reads its input as it did in training; --set can't change that.")
    return config, reader


def columns_in_common(trained: Data, jobs: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """The columns that training was told of, where they are among these too."""
    told = {k: v for k, v in trained if k.removesuffix("_column") in jobs and v}
    return {f"data.{k}": v for k, v in told.items() if has_columns(names, v)}


def _own_column(model: Model, names: Sequence[str], trained: Data, reading: Data) -> dict[str, str]:
    """That of the first tower's texts or images."""
    setting = f"{model.tower.kind}_column"
    if found := model.side("left").columns_in(names):
        return {f"data.{setting}": column for column in found.values()}
    if names[1:] and (lost := getattr(trained, setting, None)) and not getattr(reading, setting):
        say(f'The model was trained on the column "{lost}", and reads another here.')
    return {}


def shared_names(data: Any, trained: Data, reading: Data) -> list[str]:
    """The columns that all its tables have. Those that training named help to find a header."""
    if not (told := {k: v for k, v in trained if k.endswith("_column") and v}):
        return []
    heads = [t.schema.names for _, t in Glimpse.of(data, reading.model_copy(update=told)).heads]
    return [n for n in (heads or [[]])[0] if all(usual_column(names, [n]) for names in heads)]
