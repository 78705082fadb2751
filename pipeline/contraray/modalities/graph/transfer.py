"""Going on from a graph encoder: its encodings stay, so a kind that is new to it is all zeros."""

from contraray.errors import InputError
from contraray.modalities.parents import check_width
from contraray.modalities.protocols import Preprocessing
from contraray.storage import Location


def adapted(parent: Preprocessing, fitted: Preprocessing, folder: Location) -> Preprocessing:
    for what in ("node", "edge"):
        found, wanted = fitted[f"{what}s"], parent[f"{what}s"]
        check_width(what, len(found["mean"]), len(wanted["mean"]))
        if wanted["kinds"] and not set(wanted["kinds"]) & set(found["kinds"]):
            raise InputError(f"It takes {what}_labels, and these graphs have none that it knows.")
    return parent | {name: fitted[name] for name in ("names", "unread", "data") if name in fitted}
