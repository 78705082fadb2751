"""A profile as one safetensors file, so that its feedback and its network change together."""

import json
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from contraray.config.rerank import Rerank
from contraray.errors import InputError
from contraray.preference.candidates import Candidates
from contraray.preference.network import Network
from contraray.preference.profile import Profile, Round
from contraray.storage import Location, check_format

FORMAT = 1
FILE = "reranker.safetensors"
"""Its name among a registered model's artifacts."""


def to_bytes(profile: Profile, origin: dict[str, Any]) -> bytes:
    candidates = profile.candidates
    facts = {
        "settings": profile.settings.model_dump(),
        "origin": origin,
        "told": dict(sorted(profile.told.items())),
        "rounds": [each._asdict() for each in profile.rounds],
        **{name: getattr(candidates, name) for name in ("ids", "texts", "features")},
    }
    arrays: dict[str, Any] = {
        "format": np.array([FORMAT]),
        "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8),
        "confidences": candidates.confidences,
        "vectors": candidates.vectors,
        "intent": profile.intent,
    }
    learned = profile.network if profile.scorer == "contrastive" else None
    for name, network in {"shared": profile.shared, "learned": learned}.items():
        arrays |= {f"{name}.{k}": v for k, v in network._asdict().items()} if network else {}
    kept = {name: np.ascontiguousarray(x) for name, x in arrays.items() if x is not None}
    return safetensors.numpy.save(kept)


def read(file: Location) -> tuple[Profile, dict[str, Any]]:
    try:
        arrays = safetensors.numpy.load(file.read())
        check_format(int(arrays["format"].item()), FORMAT, file)
        facts = json.loads(arrays["facts"].tobytes())
    except (FileNotFoundError, KeyError, SafetensorError) as error:
        raise InputError(f"{file} is not a saved re-ranker: {error}") from error
    shared, learned = (
        Network(*(arrays[f"{name}.{k}"] for k in Network._fields))
        if f"{name}.bias" in arrays
        else None
        for name in ("shared", "learned")
    )
    candidates = Candidates(
        facts["ids"], facts["texts"], facts["features"], arrays["confidences"], arrays["vectors"]
    )
    rounds = tuple(Round(**each) for each in facts["rounds"])
    settings = Rerank(**facts["settings"])
    intent, told = arrays.get("intent"), facts.get("told", {})
    return Profile(candidates, settings, intent, shared, rounds, learned, told), facts["origin"]
