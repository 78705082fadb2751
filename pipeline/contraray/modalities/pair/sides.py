"""One side of a pair as data of its own kind."""

from collections.abc import Mapping

import pyarrow as pa

from contraray.config.loading import override
from contraray.config.settings import Config

LEFT, RIGHT, NEGATIVE = "left", "right", "negative"


def is_shared(config: Config) -> bool:
    pair = config.pair
    return pair.left == pair.right and pair.shared is not False


def side_config(config: Config, side: str) -> Config:
    """`encoder` is the left one, and the right one too unless that is named or of another kind."""
    pair, encoder = config.pair, config.encoder
    if side != LEFT and not is_shared(config):
        encoder = (
            encoder if pair.left == pair.right and pair.encoder.name == "auto" else pair.encoder
        )
    kind = pair.left if side == LEFT else pair.right
    changes = {"modality": kind, "pairing.kind": "views", "negatives.views": "other"}
    return override(config, changes | {"encoder": encoder.model_dump(mode="json")})


def prefixed(side: str, values: Mapping[str, object]) -> dict:
    return {f"{side}.{name}": value for name, value in values.items()}


def unprefixed(side: str, values: Mapping[str, object]) -> dict:
    prefix = f"{side}."
    return {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)}


def side_of(records: pa.Table, side: str) -> pa.Table:
    """As records of the side's own modality."""
    columns = dict(zip(records.schema.names, records.columns, strict=True))
    common = {name: column for name, column in columns.items() if "." not in name}
    return pa.table(common | unprefixed(side, columns))
