"""Going on from an image encoder: its size, channels and statistics stay."""

from contraray.modalities.protocols import Preprocessing
from contraray.storage import Location


def adapted(parent: Preprocessing, fitted: Preprocessing, folder: Location) -> Preprocessing:
    return parent
