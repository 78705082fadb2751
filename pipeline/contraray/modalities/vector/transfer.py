"""Going on from a vector encoder: its scaling stays, and views draw from the new data."""

from contraray.errors import InputError
from contraray.modalities.parents import check_width
from contraray.modalities.protocols import Preprocessing
from contraray.storage import Location


def adapted(parent: Preprocessing, fitted: Preprocessing, folder: Location) -> Preprocessing:
    check_width("row", len(fitted["mean"]), len(parent["mean"]))
    if fitted["sequences"] and not parent["sequences"]:
        raise InputError("It takes single rows, and these records are sequences.")
    return parent | {name: fitted[name] for name in ("quantiles", "names")}
