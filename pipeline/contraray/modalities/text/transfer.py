"""Going on from a text encoder: its tokeniser stays, and new pieces join its vocabulary."""

import numpy as np
from numpy.typing import NDArray

from contraray.modalities.protocols import Preprocessing
from contraray.modalities.text.records import decoded, encoded
from contraray.storage import Location


def adapted(parent: Preprocessing, fitted: Preprocessing, folder: Location) -> Preprocessing:
    """Known pieces keep their rows and their rarity. New ones are as rare as in the new texts."""
    old, new = parent["vocabulary"], fitted["vocabulary"]
    is_new = ~np.isin(decoded(new["pieces"]), decoded(old["pieces"]))
    counts = np.ceil(decoded(new["counts"])[is_new] * old["texts"] / new["texts"])
    added = {"pieces": decoded(new["pieces"])[is_new], "counts": counts}
    longer = {name: encoded(np.concatenate([decoded(old[name]), added[name]])) for name in added}
    return parent | {"vocabulary": old | longer, "reading": fitted["reading"]}


def places(parent: Preprocessing, adapted: Preprocessing) -> NDArray[np.int64]:
    return np.arange(1 + len(decoded(parent["vocabulary"]["pieces"])))
