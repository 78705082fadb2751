"""The key by which the cache, runs, searches and embeddings identify their data."""

import hashlib
import json
import re
from collections.abc import Sequence
from importlib import metadata

from contraray.config.settings import Config
from contraray.data.shards import FORMAT
from contraray.modalities import reader_for
from contraray.modalities.protocols import Reader
from contraray.reading.sources import Source

_ALWAYS_IN_THE_KEY = {"id_column", "image_column", "label_column", "group_column", "holdout"}
"""Any other setting counts only when it is set, so that adding one keeps stored runs' keys."""
_STORED_PILLOW_VERSIONS = (
    *("11.0.0", "11.1.0", "11.2.1", "11.3.0"),
    *("12.0.0", "12.1.0", "12.1.1", "12.2.0", "12.3.0", "13.0.0", "13.1.0"),
)
"""Releases up to 0.4.0 hashed the installed one of these into the fingerprint of images."""


def fingerprint(sources: Sequence[Source], config: Config, reader: Reader | None = None) -> str:
    """Changes with any file that the records come from, and any setting that shapes them."""
    return _hash_data(_serialize_settings(config, reader), sources)


def list_compatible_fingerprints(
    sources: Sequence[Source], config: Config, reader: Reader | None = None
) -> list[str]:
    """Return the current fingerprint, then those that earlier releases may have stored for it."""
    settings = _serialize_settings(config, reader)
    variants = [
        re.sub(r'(?<="pillow": ")[^"]*', version, settings)
        for version in (*_STORED_PILLOW_VERSIONS, metadata.version("pillow"))
    ]
    return [_hash_data(variant, sources) for variant in dict.fromkeys([settings, *variants])]


def _serialize_settings(config: Config, reader: Reader | None) -> str:
    settings = config.data.model_dump(exclude={"max_bad_share"})
    settings = {k: v for k, v in settings.items() if k in _ALWAYS_IN_THE_KEY or v is not None}
    key = [FORMAT, config.modality, settings, (reader or reader_for(config)).settings]
    return json.dumps(key, sort_keys=True)


def _hash_data(settings: str, sources: Sequence[Source]) -> str:
    content = f"[{settings}, [{', '.join(source.identity for source in sources)}]]"
    return hashlib.sha256(content.encode()).hexdigest()[:16]
