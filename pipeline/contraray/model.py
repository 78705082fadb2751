"""A trained encoder as users hold it: weights and JSON in a folder, raw items in, vectors out."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from numpy.typing import NDArray
from pyarrow import fs
from torch import Tensor, nn

from contraray.batch import Inputs, move, storable
from contraray.config.settings import Config, Encoder
from contraray.contrast.products import QuickProducts
from contraray.data.embeddings import Origin
from contraray.errors import InputError
from contraray.machine import get_default_device
from contraray.modalities.optional import optional_part
from contraray.modalities.protocols import TowerPlan
from contraray.modalities.requests import column_items, names_in
from contraray.nearest import Index
from contraray.networks.user_class import refuse_code_in
from contraray.reading.columns import has_columns
from contraray.reading.tables import is_table
from contraray.storage import Location, check_format, scratch_folder
from contraray.towers import Tower, first_tower, initial_towers

FORMAT = 1
METADATA = "encoder.json"
WEIGHTS = "weights.safetensors"
_DIGESTED = 4096
_SIDES = ("left", "right")


class Embedder:
    """One tower at work on the records whose source wrote what they share in `folder`."""

    def __init__(self, tower: Tower, folder: Location, device: torch.device) -> None:
        self.tower, self.device, self.modality = tower, device, tower.modality.beside(folder)
        self._encode_plain = self.modality.embedder(tower.encoder)

    def __call__(self, records: pa.Table) -> NDArray[np.float32]:
        rows = [self.encode_plain(view) for view in self.plain_views(records)]
        return (torch.cat(rows) if rows[1:] else rows[0].contiguous()).numpy()

    def plain_views(self, records: pa.Table) -> Iterator[Inputs]:
        size = self.modality.records_at_once
        for start in range(0, len(records), size):
            collated = self.modality.collate(records.slice(start, size))
            yield self.modality.plain(move(collated, self.device))

    def encode_plain(self, view: Inputs) -> Tensor:
        return self._run(self._encode_plain, view)

    def encode(self, view: Inputs) -> Tensor:
        """For a random view."""
        return self._run(self.tower.encoder, view)

    @torch.no_grad()
    def _run(self, encoder: Callable[[Inputs], Tensor], view: Inputs) -> Tensor:
        # TF32 convolutions would make a GPU's embeddings differ from a CPU's in the third digit.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), QuickProducts():
            rows = encoder(move(view, self.device))
            return (self.tower.head(rows) if self.tower.plan.projected else rows).float().cpu()


class Model:
    """It runs in eval mode and float32, on a GPU if there is one."""

    def __init__(
        self, towers: nn.ModuleDict, settings: dict[str, Any], device: str | None = None
    ) -> None:
        self.device = torch.device(device or get_default_device())
        self.towers = towers.eval().to(self.device)
        self.settings = settings
        """The resolved settings that it was trained with."""
        self.uri = "a model in memory"
        """Its exact name, if it was opened by one."""
        self.unseen: str | None = None
        """`Shards.scored_digest` of its training data."""

    def __str__(self) -> str:
        return self.uri

    @property
    def tower(self) -> Tower:
        return first_tower(self.towers)

    @property
    def module(self) -> nn.Module:
        """The encoder. It has its projection head only if it is one of two towers."""
        tower = self.tower
        return nn.Sequential(tower.encoder, tower.head) if tower.plan.projected else tower.encoder

    def side(self, name: str) -> "Model":
        """One of two towers: `left` or `right` or, where they differ in kind, that kind."""
        names = list(self.towers)
        found = {"left": names[0], "right": names[-1]}.get(name, name)
        if found not in names:
            raise InputError(f'There is no tower "{name}". This model has: {", ".join(names)}.')
        side = copy.copy(self)
        side.towers = nn.ModuleDict({found: self.towers[found]})
        return side

    def columns_in(self, names: Sequence[str]) -> dict[str, str]:
        """For each tower that has just one among these, the column that it was trained on."""
        told, pair, found = self.settings.get("data", {}), self.settings.get("pair", {}), {}
        for name, tower in self.towers.items():
            sides = [name] if name in _SIDES else [s for s in _SIDES if pair.get(s) == tower.kind]
            own = {told.get(f"{job}_column") for job in (tower.kind, *sides)}
            here = [each for each in own if each and has_columns(names, each)]
            if len(here) == 1 and f"{tower.kind}_column" in told:
                found[name] = here[0]
        return found

    def _as_trained(self, items: Any) -> tuple["Model", Any]:
        """Of a table, the column that training read, and the tower that read it."""
        if not (is_table(items) and (found := self.columns_in(list(names_in(items))))):
            return self, items
        name = next(iter(found))
        return self.side(name), column_items(items, found[name])

    def untrained(self) -> "Model":
        plans = {name: cast(Tower, tower).plan for name, tower in self.towers.items()}
        return Model(initial_towers(plans, self.config.train.seed), self.settings, str(self.device))

    def search(self, queries: Any, vectors: NDArray[Any], k: int = 10) -> tuple[NDArray[Any], ...]:
        """For each query, its `k` highest cosines among `vectors`, and their rows. The vectors may
        come from the model's other tower."""
        return Index(vectors).search(self.embed(queries), k)

    def export(self, place: Path) -> dict[str, str]:
        """Write the first tower for use without contraray. Returns its `format` and `input`."""
        tower = self.tower
        exporter = optional_part(tower.kind, "export", "can't be exported. Pull it instead")
        head = tower.head if tower.plan.projected else nn.Sequential()
        return exporter.export(tower.modality, tower.encoder, head, place)

    @property
    def kind(self) -> str:
        return " + ".join(cast(Tower, tower).kind for tower in self.towers.values())

    @property
    def input_format(self) -> str:
        if len(self.towers) == 1:
            return self.tower.modality.input_format
        formats = {name: self.side(name).tower.modality.input_format for name in self.towers}
        return "; ".join(f"tower {name}: {text}" for name, text in formats.items())

    @property
    def digest(self) -> str:
        """It tells the first tower's weights from others', by a sample of each tensor."""
        sample = hashlib.sha256()
        for tensor in self.tower.state_dict().values():
            values = tensor.flatten()
            sample.update(values[:: len(values) // _DIGESTED | 1].numpy(force=True).tobytes())
        return sample.hexdigest()[:16]

    def origin(self, uri: str) -> Origin:
        return Origin(uri, self.digest, next(iter(self.towers)))

    @property
    def config(self) -> Config:
        return Config.model_validate(self.settings)

    @property
    def requirements(self) -> set[str]:
        return {name for t in self.towers.values() for name in cast(Tower, t).modality.requirements}

    def embed(self, items: Any) -> NDArray[np.float32]:
        """`[len(items), width]`. Each kind of data's page in the docs says what an item may be."""
        model, items = self._as_trained(items)
        return model._embed(items)[1]

    def inputs(self, items: Any) -> Iterator[Inputs]:
        """The same items as batches for `module`."""
        with scratch_folder() as folder:
            tables = self.tower.modality.pack(self.side("left")._as_trained(items)[1], folder)
            embedder = self.embedder(folder)
            if embedder.modality.links is not None:
                raise InputError("Nodes are encoded together with their graph. Use embed.")
            for records in tables:
                yield from embedder.plain_views(records)

    def embed_by_id(self, items: Any) -> dict[str, NDArray[np.float32]]:
        """The same rows under their ids: a node's own, and otherwise each item's place."""
        model, items = self._as_trained(items)
        ids, vectors = model._embed(items)
        return dict(zip(ids or map(str, range(len(vectors))), vectors, strict=True))

    def predict(self, request: Any) -> Any:
        """What the pyfunc answers: an array or, where records have ids, a table."""
        import pandas as pd

        is_keyed = len(self.towers) > 1 and isinstance(request, dict | pd.DataFrame)
        for name in self.towers.keys() & set(request) if is_keyed else ():  # It names its tower.
            if len(request.keys()) > 1:
                raise ValueError(f"Pass one column, named for a tower: {', '.join(self.towers)}.")
            return self.side(name).predict(list(request[name]))
        model, request = self._as_trained(request)
        ids, vectors = model._embed(model.tower.modality.from_request(request))
        return pd.DataFrame({"id": ids, "embedding": vectors.tolist()}) if ids else vectors

    def _embed(self, items: Any) -> tuple[list[str], NDArray[np.float32]]:
        ids: list[str] = []
        rows = [np.empty((0, self.tower.width), np.float32)]
        with scratch_folder() as folder:
            tables = self.tower.modality.pack(items, folder)
            embedder = self.embedder(folder)
            for records in tables:
                ids += records["id"].to_pylist() if "id" in records.schema.names else []
                rows.append(embedder(records))
        return ids, np.concatenate(rows)

    def embedder(self, folder: Location) -> "Embedder":
        return Embedder(self.tower, folder, self.device)

    def save(self, folder: Path | Location) -> None:
        towers = {
            name: {
                "modality": tower.kind,
                "preprocessing": tower.modality.preprocessing,
                "encoder": tower.plan.encoder.model_dump(mode="json"),
                "projected": tower.plan.projected,
                "width": tower.width,
            }
            for name, tower in self.towers.items()
            if isinstance(tower, Tower)
        }
        place = folder if isinstance(folder, Location) else Location.of(folder)
        with (place / WEIGHTS).drafting() as draft:
            safetensors.torch.save_file(storable(self.towers.state_dict()), draft)
        (place / METADATA).write_json(
            {"format": FORMAT, "towers": towers, "settings": self.settings, "unseen": self.unseen}
        )

    @staticmethod
    def download(directory: Location, device: str | None = None) -> "Model":
        """Load what `save` wrote to `directory`, which may be in an object store."""
        with scratch_folder() as local:
            fs.copy_files(directory.path, local.path, source_filesystem=directory.filesystem)
            return Model.load(Path(local.path), device)

    @staticmethod
    def load(folder: Path, device: str | None = None) -> "Model":
        """Open what `save` wrote, or an MLflow model folder around it."""
        if (found := saved_encoder(folder)) is None:
            raise InputError(f"{folder} is not a contraray encoder: it has no {METADATA}.")
        saved = Location.of(found / METADATA).read_json()
        check_format(saved["format"], FORMAT, found)
        for each in saved["towers"].values():
            refuse_code_in(folder, each["encoder"]["name"])
        with torch.random.fork_rng(devices=[]):  # Loading must not disturb the caller's seed.
            towers = nn.ModuleDict(
                {
                    name: Tower(
                        TowerPlan(
                            each["modality"],
                            each["preprocessing"],
                            Encoder(**each["encoder"]),
                            each.get("projected", False),
                        )
                    )
                    for name, each in saved["towers"].items()
                }
            )
        try:
            towers.load_state_dict(safetensors.torch.load_file(found / WEIGHTS))
        except RuntimeError as error:
            names = " and ".join(each["encoder"]["name"] for each in saved["towers"].values())
            raise InputError(
                f"The saved weights don't fit {names}, whose code must have changed since "
                f"training. Put that code back.\n{error}"
            ) from error
        except safetensors.SafetensorError as error:
            raise InputError(f"{found / WEIGHTS} is damaged: {error}") from error
        model = Model(towers, saved["settings"], device)
        model.unseen = saved.get("unseen")
        return model


def saved_encoder(folder: Path) -> Path | None:
    places = [folder, folder / "artifacts" / "encoder"]
    return next((place for place in places if (place / METADATA).is_file()), None)
