"""Contrastive pretraining: unlabelled data in, a registered and evaluated encoder out.

Importing this is quick: torch, Ray and MLflow load when a call needs them.
"""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from contraray.environment import collecting_less_often
from contraray.errors import DivergedError, InputError
from contraray.pyg_compat import install_pyg_import_hook

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from torch import Tensor

    from contraray.config.loading import Overrides
    from contraray.model import Model
    from contraray.nearest import Index
    from contraray.workflows.finetune import finetune
    from contraray.workflows.predict import predict
    from contraray.workflows.prepare import Data
    from contraray.workflows.reranker import Reranker
    from contraray.workflows.result import Result, Scores, SearchResult

__version__ = "0.4.0"
__all__ = [
    "DivergedError",
    "InputError",
    "Reranker",
    "embed",
    "finetune",
    "index",
    "info_nce",
    "load",
    "predict",
    "pretrain",
    "probe",
    "tune",
]

install_pyg_import_hook()

_AS_THEY_ARE = {"Reranker": "reranker", "finetune": "finetune", "predict": "predict"}
"""Names that need no wrapping, and their modules in `workflows`."""


def __getattr__(name: str) -> Any:
    if name not in _AS_THEY_ARE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.workflows.{_AS_THEY_ARE[name]}"), name)


@collecting_less_often()
def pretrain(
    data: Data,
    *,
    recipe: str | os.PathLike[str] | None = None,
    settings: Overrides = (),
    name: str | None = None,
    in_process: bool = False,
    fresh: bool = False,
) -> Result:
    """Train, evaluate and register an encoder, as `contraray pretrain` does.

    `settings` overrides the recipe: `{"train.epochs": 5}`.
    """
    from contraray.workflows.configure import configure

    config = configure(data, recipe, settings)
    from contraray.workflows.pretrain import pretrain

    return pretrain(data, config, name, in_process, fresh)


@collecting_less_often()
def tune(
    data: Data,
    *,
    recipe: str | os.PathLike[str] | None = None,
    settings: Overrides = (),
    name: str | None = None,
    in_process: bool = False,
) -> SearchResult:
    """Search for settings and register the winner, as `contraray tune` does.

    `settings` may change the search too: `{"search.trials": 32}`.
    """
    from contraray.workflows.configure import configure_search

    config = configure_search(data, recipe, settings)
    from contraray.workflows.tune import tune

    return tune(data, config, name, in_process)


@collecting_less_often()
def load(model: str | os.PathLike[str], device: str | None = None) -> Model:
    """Open `name`, `name/3`, `name@alias`, an MLflow model URI or a model's folder."""
    from contraray.workflows.load import load

    return load(model, device)[0]


@collecting_less_often()
def embed(
    model: str | os.PathLike[str] | Model,
    data: Data,
    output: str | os.PathLike[str],
    *,
    settings: Overrides = (),
    tower: str | None = None,
    in_process: bool | None = None,
    log: bool = False,
) -> dict[str, Any]:
    """Write embeddings to a Parquet file or a folder of parts, as `contraray embed` does."""
    from contraray.workflows.embed import embed

    return embed(model, data, output, settings, tower, in_process=in_process, log=log)


@collecting_less_often()
def probe(
    model: str | os.PathLike[str] | Model,
    data: Data | None = None,
    *,
    test: Data | None = None,
    settings: Overrides = (),
    tower: str | None = None,
    in_process: bool = False,
    **asked: Any,
) -> Scores:
    """Score frozen embeddings, as `contraray probe` does. With no `data`, they are stored ones.

    `asked` may have `labels`, `beside`, `probes`, `budgets`, `draws`, `task`, `label_noise` and
    `perturb`: `probe("photos", "labelled/", budgets=["1%", 10], perturb={"noise": 0.1})`.
    """
    from contraray.workflows.probe import probe

    return probe(model, data, test, settings, in_process, tower, **asked)


def index(vectors: ArrayLike) -> Index:
    """Exact cosine search: `cosines, rows = index(vectors).search(queries, k)`."""
    from contraray.nearest import Index

    return Index(vectors)


def info_nce(a: Tensor, b: Tensor, temperature: float | Tensor = 0.1) -> Tensor:
    """NT-Xent, the mean over the rows of both `[n, d]` views, in memory that grows with `n`.

    Row `i` of `a` and of `b` are each other's positive, and all other rows of both are negatives.
    Rows are normalised here, and summed in at least float32. `temperature` may require gradient.
    """
    from contraray.contrast.nt_xent import nt_xent

    return nt_xent(a, b, temperature)
