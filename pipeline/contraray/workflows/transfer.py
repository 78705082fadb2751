"""From `encoder.start_from` to settings that pin the parent, and a copy that workers can read."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from contraray.config.loading import flatten, override
from contraray.config.settings import Config, Encoder
from contraray.errors import InputError
from contraray.modalities.parents import parent_folder
from contraray.model import METADATA, WEIGHTS, Model
from contraray.storage import storage_root
from contraray.workflows.console import say
from contraray.workflows.load import load


def with_parents(config: Config, asked: Mapping[str, Any]) -> Config:
    """The parent's encoder replaces the recipe's. What `asked` sets against it is refused."""
    pair = config.pair
    changes: dict[str, Any] = {}
    kinds = [pair.left, pair.right] if config.pairing.kind == "columns" else [config.modality]
    left, right = (_opened(each) for each in (config.encoder, pair.encoder))
    if right and len(kinds) == 1:
        raise InputError("pair.encoder.start_from is for pairs. Set encoder.start_from.")
    if left and len(kinds) == 2 and len(left[0].towers) == 2:
        right = right or left
    if right:
        if pair.shared:
            raise InputError("One shared encoder can't start from two towers. Unset pair.shared.")
        changes["pair.shared"] = False
    parents = [("encoder", "left", left), ("pair.encoder", "right", right)]
    for (section, side, parent), kind in zip(parents, kinds, strict=False):
        if parent:
            model, uri = parent
            tower = _tower_for(model, uri, side, str(kind))
            say(f"Starting from {uri}'s {tower.tower.plan.encoder.name}")
            own = _inherited(tower, section, keeps_head=len(kinds) == 1 or right is left)
            _refuse_changes(own, asked, config, uri)
            changes |= {k: v for k, v in own.items() if k not in asked or "options" in k}
            changes[f"{section}.start_from"] = uri
            changes[f"{section}.start_hash"] = _copied(tower, uri, section, config)
    return override(config, changes)


def _opened(encoder: Encoder) -> tuple[Model, str] | None:
    return load(encoder.start_from, "cpu") if encoder.start_from else None


def _tower_for(model: Model, uri: str, side: str, kind: str) -> Model:
    towers = [model.side(name) for name in (side, "left", "right")]
    if found := [each for each in towers if each.tower.kind == kind]:
        return found[0]
    known = " and ".join(dict.fromkeys(each.tower.kind for each in towers))
    raise InputError(f"{uri} encodes {known} data, and this is {kind} data.")


def _inherited(parent: Model, section: str, keeps_head: bool) -> dict[str, Any]:
    """A head that was trained for another task, or for another partner, is not kept."""
    plan, config = parent.tower.plan, parent.config
    own: dict[str, Any] = {"name": plan.encoder.name, "options": plan.encoder.options}
    if keeps_head and not config.finetune.outputs:
        own["head"] = plan.encoder.head
    return flatten({section: own, plan.kind: config.shaping(plan.kind)})


def _refuse_changes(
    own: Mapping[str, Any], asked: Mapping[str, Any], config: Config, uri: str
) -> None:
    now = flatten(config.model_dump())
    for name, value in own.items():
        is_asked = any(each == name or each.startswith(f"{name}.") for each in asked)
        found = value | now[name] if isinstance(value, dict) else now[name]
        if is_asked and found != value and not name.endswith(".head"):
            raise InputError(f"{name} can't change: training starts from {uri}, which has {value}.")


def _copied(parent: Model, uri: str, section: str, config: Config) -> str:
    """The hash of its weights and preprocessing, which names the copy."""
    with tempfile.TemporaryDirectory() as scratch:
        parent.save(Path(scratch))
        with Path(scratch, WEIGHTS).open("rb") as file:
            content = hashlib.file_digest(file, "sha256")
        content.update(json.dumps(parent.tower.plan.preprocessing, sort_keys=True).encode())
        found = content.hexdigest()[:16]
        if (pinned := flatten(config.model_dump())[f"{section}.start_hash"]) not in (None, found):
            raise InputError(
                f"{uri} is not the encoder that {section}.start_hash={pinned} pins. "
                f"To start from it anyway, pass --set {section}.start_hash=null"
            )
        folder = parent_folder(storage_root(config.storage.uri), Encoder(start_hash=found))
        for name in () if (folder / METADATA).exists() else (WEIGHTS, METADATA):
            (folder / name).write(Path(scratch, name).read_bytes())
    return found
