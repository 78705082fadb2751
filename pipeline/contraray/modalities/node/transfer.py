"""Going on from a node encoder: its features stay. If it learned ids, new ones are added."""

import base64

import numpy as np
from numpy.typing import NDArray

from contraray.errors import InputError
from contraray.modalities.node.graph import Graph, known_ids
from contraray.modalities.node.store import Store
from contraray.modalities.protocols import Preprocessing
from contraray.storage import Location


def adapted(parent: Preprocessing, fitted: Preprocessing, folder: Location) -> Preprocessing:
    if fitted["sides"] != parent["sides"]:
        raise InputError("One of the two graphs is of users and items, and the other is not.")
    found = parent | {name: fitted[name] for name in ("edges", "columns", "data")}
    store = Store(folder)
    if parent["features"] == "ids":
        ids = np.union1d(known_ids(parent), store.keys).astype("<i8")
        found["ids"] = base64.b64encode(ids.tobytes()).decode()
    Graph(store, found)  # It checks the widths.
    return found


def places(parent: Preprocessing, adapted: Preprocessing) -> NDArray[np.int64]:
    return known_ids(adapted).searchsorted(known_ids(parent))
