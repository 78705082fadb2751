"""The text `Modality`.

A view has `host_pieces` with each text's `host_offsets`, and `host_origin` with each text's
`host_starts` among the words. Unless the tokeniser is pretrained, it has what `bag.py` describes.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from contraray.batch import Inputs
from contraray.config.loading import fill_length, fill_unset
from contraray.config.section import Section
from contraray.config.settings import Config, Encoder
from contraray.errors import InputError
from contraray.modalities.protocols import Modality, Preprocessing, chunk_edges, packed_tables
from contraray.modalities.requests import request_items
from contraray.modalities.text import records
from contraray.modalities.text.bag import Bag, BagOptions, UsersEncoder
from contraray.modalities.text.reader import is_pretrained
from contraray.modalities.text.tokenisers import tokeniser_for
from contraray.modalities.text.transformer import Transformer, TransformerOptions
from contraray.modalities.text.views import MASKED, Synonyms, Words, random_view
from contraray.networks.sequences import LONGEST_IN_TRAINING, GruOptions, Recurrent
from contraray.networks.user_class import (
    check_encoder,
    with_every_option,
)
from contraray.ragged import offsets_of
from contraray.randomness import Draw, derive
from contraray.storage import Location

_NO_PIECE = 1 << 32
_BASELINE_COLUMNS = 1 << 22
_BAG_SAMPLES, _MOST_BAG_EPOCHS = 1_200_000, 20


class TextModality(Modality):
    baseline_name = "TF-IDF"
    protocol = "budgets"

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing, self.description = preprocessing, preprocessing["tokeniser"]
        self.is_pretrained = "pretrained" in self.description
        self.requirements = ("transformers",) if self.is_pretrained else ("jieba",)
        self.records_at_once = 512 if self.is_pretrained else 4096
        vocabulary = preprocessing["vocabulary"]
        counts = np.concatenate([[1], records.decoded(vocabulary["counts"])])
        self.rarities = 1 + np.log((1 + vocabulary["texts"]) / (1 + counts))
        """Each row's inverse document frequency."""

    @cached_property
    def _rows(self) -> Any:
        import pandas as pd

        return pd.Index(records.decoded(self.preprocessing["vocabulary"]["pieces"]))

    @cached_property
    def _synonyms(self) -> Synonyms:
        groups = self.description["synonyms"]
        return Synonyms(groups, tokeniser_for(self.description))

    def settle(self, config: Config, records: int) -> Config:
        name = _name(config)
        if self.is_pretrained and Path(name).is_dir():  # Workers have other working folders.
            name = str(Path(name).resolve())
        config = with_every_option(config, name, _options(name))
        defaults: dict[str, Any] = {"encoder.head": [], "objective.temperature": 0.2}
        samples = max(records, min(_BAG_SAMPLES // 4, _MOST_BAG_EPOCHS * records))
        if self.is_pretrained:
            samples, defaults["objective.temperature"] = records, 0.05
            defaults |= {"train.lr": 3e-5, "train.weight_decay": 0.0}
        elif name == "bag":
            samples = max(records, min(_BAG_SAMPLES, _MOST_BAG_EPOCHS * records))
        return fill_unset(fill_length(config, -(-samples // config.train.batch_size)), defaults)

    def pack(self, items: Any, folder: Location) -> Iterator[pa.Table]:
        pack = partial(records.pack, tokeniser=self._tokeniser)
        return packed_tables(
            request_items(items, "text"), pack, records.SCHEMA, self.records_at_once
        )

    @cached_property
    def _tokeniser(self) -> Any:
        return tokeniser_for(self.description)

    def from_query(self, query: str) -> str:
        return query

    @property
    def input_format(self) -> str:
        return "strings of any length"

    def from_request(self, request: Any) -> Any:
        return request_items(request, "text")

    def collate(self, table: pa.Table) -> Inputs:
        sizes, counts = records.flat(table, "sizes", np.uint8)
        arrays = {
            "host_counts": counts,
            "host_sizes": sizes,
            "host_pieces": records.flat(table, "pieces", np.uint32)[0],
        }
        return {name: torch.from_numpy(array.astype(np.int64)) for name, array in arrays.items()}

    def plain(self, collated: Inputs) -> Inputs:
        return self._view(Words.of(collated))

    def augment(self, collated: Inputs, draw: Draw, count: int, config: Config) -> list[Inputs]:
        return [self._view(each) for each in self._changed(collated, draw, count, config)]

    def training_views(self, collated: Inputs, draw: Draw, config: Config) -> list[Inputs]:
        changed = self._changed(collated, draw, config.views_needed, config)
        if config.encodes_views_together:
            return [self._view(changed[0].then(changed[1]))]
        return [self._view(each) for each in changed]

    def _changed(self, collated: Inputs, draw: Draw, count: int, config: Config) -> list[Words]:
        words, mask = Words.of(collated), self.description.get("mask", _NO_PIECE)
        if config.encoder.name != "bag":  # Its cost grows faster than a text's length.
            lengths = np.minimum(words.counts, LONGEST_IN_TRAINING)
            words = words.cropped(lengths, derive(draw.keys, "window"))
        settings = config.text.views
        return [
            random_view(words, draw.keys, n, settings, self._synonyms, mask) for n in range(count)
        ]

    def _view(self, words: Words) -> Inputs:
        pieces, owners, places = words.flat()
        starts, word_offsets = offsets_of(words.counts), offsets_of(words.sizes)
        arrays = {
            "host_pieces": pieces,
            "host_offsets": word_offsets[starts],
            "host_starts": starts,
            "host_origin": words.origin,
        }
        if not self.is_pretrained:
            # A word's other pieces have, together, the squared weight of two such words.
            shares = np.minimum(1, np.sqrt(2 / np.maximum(1, words.sizes - 1))).astype(np.float32)
            arrays["weights"] = np.where(places, shares[owners], np.float32(1))
            arrays |= {
                "host_rows": self._rows.get_indexer(pieces) + 1,
                "host_word_offsets": word_offsets,
            }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def chunks(self, view: Inputs, size: int) -> list[Inputs]:
        found = []
        for first, stop in chunk_edges(len(view["host_starts"]) - 1, size):
            starts, offsets = (view[n][first : stop + 1] for n in ("host_starts", "host_offsets"))
            chunk = {"host_starts": starts - starts[0], "host_offsets": offsets - offsets[0]}
            by_piece = view.keys() & {"host_pieces", "host_rows", "weights"}
            chunk |= {name: view[name][offsets[0] : offsets[-1]] for name in by_piece}
            if "host_word_offsets" in view:
                chunk["host_word_offsets"] = (
                    view["host_word_offsets"][starts[0] : starts[-1] + 1] - offsets[0]
                )
            found.append(chunk)
        return found

    def encoder(self, settings: Encoder) -> tuple[nn.Module, int]:
        encoder: Transformer | Recurrent | UsersEncoder
        if self.is_pretrained:
            encoder = Transformer(
                self.description, TransformerOptions.model_validate(settings.options)
            )
        elif settings.name == "bag":
            options = BagOptions.model_validate(settings.options)
            return Bag(self.rarities, options), options.width
        elif settings.name == "gru":
            shape = GruOptions.model_validate(settings.options)
            words = Bag(self.rarities, BagOptions(width=shape.width, rarity=0), by_word=True)
            encoder = Recurrent(words, shape)
        else:
            encoder = UsersEncoder(settings, len(self.rarities))
        return encoder, encoder.width

    def initialise(self, encoder: nn.Module, settings: Encoder) -> None:
        if isinstance(encoder, Transformer):
            encoder.load_pretrained(settings.name)

    def baseline(self, view: Inputs) -> Tensor:
        """Sparse and of length 1, over every piece, in the vocabulary or not."""
        pieces, offsets = (view[name].numpy() for name in ("host_pieces", "host_offsets"))
        owners = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        pairs, counts = np.unique(owners << 33 | pieces, return_counts=True)
        owners, pieces = pairs >> 33, pairs & (1 << 33) - 1
        values = (1 + np.log(counts)) * self.rarities[self._rows.get_indexer(pieces) + 1]
        values /= np.sqrt(np.bincount(owners, values**2))[owners]
        places = torch.from_numpy(np.stack([owners, pieces % _BASELINE_COLUMNS]))
        shape = len(offsets) - 1, _BASELINE_COLUMNS
        return torch.sparse_coo_tensor(
            places, torch.from_numpy(values).float(), shape, check_invariants=False
        )

    def draw(self, views: Sequence[Inputs], table: pa.Table) -> NDArray[Any]:
        """The text itself, then each view's words."""
        cells = np.empty((len(table), len(views)), object)
        for row, text in enumerate(table["text"].to_pylist()):
            words = dict(enumerate(self._tokeniser.words(text))) | {MASKED: "▢"}
            cells[row, 0] = text + "…" * (len(text) == records.SHOWN)
            for column, view in enumerate(views[1:], 1):
                origin = view["host_origin"][slice(*view["host_starts"][row : row + 2])].tolist()
                shown = [
                    self._synonyms.texts[MASKED - 1 - n] if n < MASKED else words.get(n)
                    for n in origin
                ]
                cells[row, column] = " ".join(filter(None, shown)) + " …" * (None in shown)
        return cells


def _name(config: Config) -> str:
    if config.encoder.name != "auto":
        return config.encoder.name
    return "gru" if config.pairing.kind == "future" else "bag"


def _options(name: str) -> type[Section] | None:
    own: dict[str, type[Section]] = {"bag": BagOptions, "gru": GruOptions}
    return TransformerOptions if is_pretrained(name) else own.get(name)


def check(config: Config) -> None:
    options = _options(name := _name(config))
    check_encoder(config.encoder, {config.encoder.name: options} if options else {})
    if config.pairing.kind == "future" and name != "gru":
        raise InputError("pairing.kind=future predicts with a GRU, so it needs encoder.name=gru.")


def create(preprocessing: Preprocessing) -> Modality:
    return TextModality(preprocessing)
