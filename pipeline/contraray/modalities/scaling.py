"""Standardising columns of numbers, from statistics gathered a shard at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def summarise_values(values: NDArray[Any]) -> dict[str, Any]:
    """For `fit_scaling`, from `[rows, width]` numbers."""
    mean = values.mean(0, dtype=np.float64) if len(values) else np.zeros(values.shape[1])
    return {
        "rows": len(values),
        "mean": mean.tolist(),
        "scatter": np.square(values - mean).sum(0).tolist(),
        "binary": ((values == 0) | (values == 1)).all(0).tolist(),
    }


def fit_scaling(summaries: Sequence[dict[str, Any]]) -> dict[str, list[float]]:
    """Each column is standardised, unless it is only ever 0 or 1."""
    rows = np.array([each["rows"] for each in summaries])[:, None]
    means, scatter, binary = (
        np.array([each[name] for each in summaries]) for name in ("mean", "scatter", "binary")
    )
    mean = (rows * means).sum(0) / max(1, rows.sum())
    deviation = np.sqrt((scatter + rows * (means - mean) ** 2).sum(0) / max(1, rows.sum()))
    as_is = binary.all(0)
    return {
        "mean": np.where(as_is, 0, mean).tolist(),
        "deviation": np.where(as_is | (deviation <= 1e-7 * abs(mean)), 1, deviation).tolist(),
    }


def scaled(values: NDArray[Any], mean: list[float], deviation: list[float]) -> NDArray[np.float32]:
    return (values - np.array(mean, np.float32)) / np.array(deviation, np.float32)
