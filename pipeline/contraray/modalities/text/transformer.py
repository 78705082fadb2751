"""A Hugging Face encoder that spends almost no work on padding.

Several texts share a row, each with its own positions, and attention is masked between them. A
text too long for the model is cut into windows, whose embeddings are averaged.
"""

import bisect
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from contraray.batch import Inputs, upload
from contraray.config.section import Section
from contraray.errors import InputError
from contraray.modalities.text.tokenisers import transformers_module
from contraray.networks.sparse import Sparse
from contraray.ragged import offsets_of, spread

_TOKENS_AT_ONCE = 8192
_ROW_LENGTHS = (32, 48, 64)
"""Longer rows would be fuller, but attention costs the square of their length."""


class TransformerOptions(Section):
    pooling: Literal["mean", "cls"] = "mean"
    max_tokens: int = Field(default=256, ge=4)
    """The length of a window, if the model takes that many."""


class Transformer(nn.Module):
    def __init__(self, description: Mapping[str, Any], options: TransformerOptions) -> None:
        super().__init__()
        transformers, self.options = transformers_module(), options
        config = transformers.AutoConfig.for_model(**_plain(description["config"]))
        model = transformers.AutoModel.from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )
        self.model = self._body(model)
        self.before, self.after = description["before"], description["after"]
        self.window = min(options.max_tokens, description["longest"]) - len(
            self.before + self.after
        )
        self.first_position = self._find_first_position()
        self.width: int = self.model.config.hidden_size
        self.train()

    @staticmethod
    def _body(model: Any) -> Any:
        if getattr(model, "pooler", None) is not None:
            model.pooler = None
        return model.get_encoder() if model.config.is_encoder_decoder else model

    def load_pretrained(self, name: str) -> None:
        try:
            model = transformers_module().AutoModel.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(f"The weights of {name} can't be loaded: {error}") from error
        self.model.load_state_dict(self._body(model).state_dict())

    def compile(self, *arguments: Any, **options: Any) -> None:
        """Compile the Hugging Face model only. Packing runs in NumPy, and can't be traced."""
        self.model.compile(*arguments, **options)

    @torch.no_grad()
    def _find_first_position(self) -> int | None:
        """The position of a text's first token; None if this model's texts can't share a row."""
        tokens, owners = torch.tensor([[7, 8, 4, 5, 6]]), torch.tensor([[0, 0, 1, 1, 1]])
        alone = self.model.eval()(tokens[:, 2:]).last_hidden_state
        for first in (0, (self.model.config.pad_token_id or 0) + 1):
            try:
                shared = self._hidden(tokens, owners, first + torch.tensor([[0, 1, 0, 1, 2]]))
            except (TypeError, ValueError, RuntimeError, IndexError):
                return None
            if torch.allclose(shared[:, 2:], alone, atol=1e-4):
                return first
        return None

    def _hidden(self, tokens: Tensor, owners: Tensor, positions: Tensor | None) -> Tensor:
        if positions is None:
            return self.model(tokens, attention_mask=(owners >= 0).long()).last_hidden_state
        apart = owners[:, None, :, None] != owners[:, None, None, :]
        mask = torch.zeros_like(apart, dtype=torch.float32).masked_fill_(apart, -1e9)
        return self.model(tokens, attention_mask=mask, position_ids=positions).last_hidden_state

    def forward(self, view: Inputs) -> Tensor:
        pieces, offsets = (view[name].numpy() for name in ("host_pieces", "host_offsets"))
        lengths = np.diff(offsets)
        windows = -(-lengths // self.window)
        texts, numbers = spread(windows)
        starts, ends = (lengths[texts] * (numbers + n) // windows[texts] for n in (0, 1))
        starts, sizes = offsets[texts] + starts, ends - starts
        # Windows of like length go together, so that a long one doesn't lengthen every row.
        order = np.argsort(-sizes, kind="stable")
        groups = np.split(
            order, np.flatnonzero(np.diff(sizes[order].cumsum() // _TOKENS_AT_ONCE)) + 1
        )
        encoded = torch.cat([self._encode(pieces, starts[group], sizes[group]) for group in groups])
        means = offsets_of(windows), order.argsort(), (sizes / lengths[texts]).astype(np.float32)
        return self._sparse(*means, len(encoded)) @ encoded

    def _encode(self, pieces: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Tensor:
        """One row for each window. They come longest first."""
        lengths = sizes + len(self.before) + len(self.after)
        owners, places = spread(lengths)
        inside = places - len(self.before)
        tokens = pieces[starts[owners] + inside.clip(0, sizes[owners] - 1)]
        tokens[inside < 0] = np.tile(self.before, len(sizes))
        tokens[inside >= sizes[owners]] = np.tile(self.after, len(sizes))

        is_shared = self.first_position is not None
        length, seats = int(lengths[0]), np.arange(len(lengths)) * lengths[0]
        if is_shared:
            tried = {n: _seated(lengths, n) for n in {max(n, length) for n in _ROW_LENGTHS}}
            length = min(tried, key=lambda n: ((tried[n].max() // n + 1) * n, n))
            seats = tried[length]
        slots = seats[owners] + places
        grid = np.zeros((3, (slots.max() // length + 1) * length), np.int64)
        grid[0], grid[1] = self.model.config.pad_token_id or 0, -1
        grid[:, slots] = tokens, owners, places + (self.first_position or 0)
        ids, whose, positions = upload(grid, self.model.device).view(3, -1, length)
        hidden = self._hidden(ids, whose, positions if is_shared else None).flatten(0, 1).float()
        if self.options.pooling == "cls":
            return hidden.index_select(0, upload(seats, hidden.device))
        shares = (1 / lengths[owners]).astype(np.float32)
        return self._sparse(offsets_of(lengths), slots, shares, len(hidden)) @ hidden

    def _sparse(self, offsets: Any, columns: Any, values: Any, width: int) -> Sparse:
        starts, places, shares = (upload(x, self.model.device) for x in (offsets, columns, values))
        return Sparse(starts, places, shares, width)


def _plain(config: Any) -> Any:
    """Without its choice of kernels, which transformers would fetch from the hub and run."""
    if not isinstance(config, Mapping):
        return config
    return {key: _plain(value) for key, value in config.items() if "_implementation" not in key}


def _seated(lengths: np.ndarray, length: int) -> np.ndarray:
    """Where each window starts in rows of `length`, laid end to end: in the fullest row it fits."""
    rooms: list[tuple[int, int]] = []
    seats = []
    for needed in lengths.tolist():
        fullest = bisect.bisect_left(rooms, (needed, 0))
        room, row = rooms.pop(fullest) if fullest < len(rooms) else (length, len(rooms))
        seats.append((row + 1) * length - room)
        bisect.insort(rooms, (room - needed, row))
    return np.array(seats)
