"""What a kind of data supplies to the rest of the pipeline."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import pyarrow as pa

from contraray.errors import BadRecord, InputError
from contraray.reading.sources import Item, Source, table_of

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray
    from torch import Tensor, nn

    from contraray.batch import Inputs
    from contraray.config.settings import Config, Data, Encoder
    from contraray.modalities.node.store import Store
    from contraray.randomness import Draw
    from contraray.storage import Location

Preprocessing = dict[str, Any]
"""What was learned from the training records, as JSON. It is saved with the encoder."""


class Reader(abc.ABC):
    """From files to records. It never imports torch."""

    data: Data
    schema: pa.Schema
    trains_on_every_split = False

    @property
    def settings(self) -> Mapping[str, Any]:
        """Whatever else changes the records; a part of the cache's key."""
        return {}

    @abc.abstractmethod
    def open(self, places: Sequence[str]) -> list[Source]: ...

    def save(self, objects: Any, folder: Path) -> None:
        """Write data that was given as Python objects into a folder that `open` can read."""
        raise InputError("Name the data: one or more folders, files or URIs.")

    def holdout(self, records: int) -> float:
        """The share of the records to keep from training, if the source has no test split."""
        return min(0.1, 10_000 / records) if self.data.holdout is None else self.data.holdout

    def ahead(self, items: Iterable[Item]) -> Iterable[Item]:
        """The same items, with any of `pack`'s work done that is quicker for many at once."""
        return items

    @abc.abstractmethod
    def pack(self, value: Any) -> tuple[tuple[Any, ...], bytes]:
        """A row of `schema`, and the bytes that its duplicates share. Raises `BadRecord`."""

    def check(self, records: pa.Table) -> None:
        """Refuse, while their source is still known, records that its model can't take."""
        return

    @abc.abstractmethod
    def summarise(self, records: pa.Table) -> Any:
        """One shard's statistics, as JSON."""

    @abc.abstractmethod
    def fit(self, summaries: Sequence[Any], folder: Location) -> Preprocessing:
        """`folder` is the one that the sources' `parts` were given."""


class TowerPlan(NamedTuple):
    kind: str
    preprocessing: Preprocessing
    encoder: Encoder
    projected: bool = False
    """Whether users get the head's output, as they must to compare it with another tower's."""


class Feed(abc.ABC):
    """From records to the views that training sees."""

    preprocessing: Preprocessing
    sides = 1
    """How many things a record holds."""

    def beside(self, folder: Location) -> Self:
        """For the records whose source wrote what they share in `folder`."""
        return self

    @abc.abstractmethod
    def settle(self, config: Config, records: int) -> Config:
        """Fill unset settings with values that suit this data. `resolve` fills the rest."""

    @abc.abstractmethod
    def towers(self, config: Config) -> dict[str, TowerPlan]: ...

    def contents(self, records: pa.Table) -> NDArray[Any]:
        """`[records, sides]` hashes."""
        return records["content"].to_numpy()[:, None]

    @abc.abstractmethod
    def collate(self, records: pa.Table) -> Inputs: ...

    def collated_bytes(self, records: pa.Table) -> int | None:
        """What `collate` would take, if each of its tensors has one row for each record."""
        return None

    def to_device(self, collated: Inputs, device: torch.device) -> Inputs:
        """With whatever the views are made from on the device moved there."""
        return collated

    @abc.abstractmethod
    def training_views(self, collated: Inputs, draw: Draw, config: Config) -> list[Inputs]: ...


class Modality(Feed):
    """One kind of thing: its views, its encoders, its baseline and its picture."""

    baseline_name: str
    protocol: Literal["knn", "folds", "nodes", "budgets"] = "knn"
    """How labels score it; see `evaluation/protocols.py`."""
    records_at_once: int
    """How many records to embed together."""
    requirements: tuple[str, ...] = ()
    """The packages that embedding needs, besides those that every model does."""
    caveats: tuple[str, ...] = ()
    """What whoever uses its models must be told."""
    columns: Sequence[str] = ()
    """Its features' names, such as `age` or `city=Oslo`, if it finds them by those."""
    populations: tuple[str, ...] = ()
    """Groups of records that are clustered separately."""
    maps_views = False
    """Whether the report joins each pair of views on a t-SNE map."""
    has_static_shapes = False
    """Whether a view's tensors have the same shapes in every step."""

    def towers(self, config: Config) -> dict[str, TowerPlan]:
        return {config.modality: TowerPlan(config.modality, self.preprocessing, config.encoder)}

    @abc.abstractmethod
    def pack(self, items: Any, folder: Location) -> Iterable[pa.Table]:
        """Python objects as tables of records, the same as the reader makes from files."""

    def from_request(self, request: Any) -> Any:
        """What a served model was sent, as items for `pack` that name no file."""
        return request

    def from_query(self, query: str) -> Any:
        """What was typed to search by, as an item for `pack`; None if it is no such thing."""
        return None

    @property
    @abc.abstractmethod
    def input_format(self) -> str:
        """What `pack` takes, in words."""

    def plain(self, collated: Inputs) -> Inputs:
        """The view that is embedded after training."""
        return collated

    @abc.abstractmethod
    def augment(self, collated: Inputs, draw: Draw, count: int, config: Config) -> list[Inputs]:
        """`count` random views. A record's views never depend on the rest of its batch."""

    def training_views(self, collated: Inputs, draw: Draw, config: Config) -> list[Inputs]:
        return self.augment(collated, draw, config.views_needed, config)

    def chunks(self, view: Inputs, size: int) -> list[Inputs]:
        """Consecutive runs of about `size` records."""
        raise InputError("train.micro_batch can't divide this data. Lower train.batch_size.")

    @abc.abstractmethod
    def encoder(self, settings: Encoder) -> tuple[nn.Module, int]:
        """A module from a view to one row per record, and the width of a row."""

    def initialise(self, encoder: nn.Module, settings: Encoder) -> None:
        """Give it any weights that training starts from. A saved model needs none of them."""
        return

    def embedder(self, encoder: nn.Module) -> Callable[[Inputs], Tensor]:
        """From plain views to embeddings. It may keep work that all the records share."""
        return encoder

    @abc.abstractmethod
    def baseline(self, view: Inputs) -> Tensor:
        """Features that need no training."""

    @property
    def links(self) -> Store | None:
        """The graph between the records, if there is one."""
        return None

    @abc.abstractmethod
    def draw(self, views: Sequence[Inputs], table: pa.Table) -> NDArray[Any]:
        """`[records, views, height, width, 3]` bytes, or `[records, views]` strings as objects.
        The first view is plain."""


def chunk_edges(records: int, size: int) -> list[tuple[int, int]]:
    """Equal runs of about `size`, and none of one record, which BatchNorm would refuse."""
    count = max(1, min(-(-records // size), records // 2))
    small, larger = divmod(records, count)
    return list(itertools.pairwise(n * small + min(n, larger) for n in range(count + 1)))


def packed_tables(
    items: Iterable[Any],
    pack: Callable[[Any], tuple[Any, ...]],
    schema: pa.Schema,
    size: int,
    name_of: Callable[[Any], str | None] = lambda _: None,
) -> Iterator[pa.Table]:
    """For `Modality.pack`. An item that can't be packed is an error that names it."""

    def rows() -> Iterator[tuple[Any, ...]]:
        for index, item in enumerate(items):
            try:
                if isinstance(item, BadRecord):
                    raise item
                yield pack(item)
            except InputError as error:
                raise type(error)(f"{name_of(item) or f'Item {index}'}: {error}.") from error

    packed = rows()
    while run := list(itertools.islice(packed, size)):
        yield table_of(run, schema)
