"""Views of a batch of texts: each chooses among, and replaces, their words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from contraray.batch import Inputs
from contraray.config.text import TextViews
from contraray.modalities.text.tokenisers import Tokeniser
from contraray.ragged import draws_for, offsets_of, ranks_within, spread
from contraray.randomness import Keys, derive, uniform

MASKED = -1
"""The `origin` of a masked word. A synonym's is this, less 1 and its number in the table."""

Numbers = NDArray[np.int64]


class Words(NamedTuple):
    """The words of several texts, end to end."""

    counts: Numbers
    """Of each text's words; never 0."""
    firsts: Numbers
    sizes: Numbers
    """Where each word's pieces begin, and how many it has."""
    origin: Numbers
    """Each word's place in its text, before any change."""
    pieces: Numbers

    @staticmethod
    def of(collated: Inputs) -> "Words":
        counts, sizes, pieces = (
            collated[name].numpy() for name in ("host_counts", "host_sizes", "host_pieces")
        )
        return Words(counts, offsets_of(sizes)[:-1], sizes, spread(counts)[1], pieces)

    def only(self, kept: NDArray[np.bool_]) -> "Words":
        counts = np.add.reduceat(kept, offsets_of(self.counts)[:-1], dtype=np.int64)
        places = np.flatnonzero(kept)
        return Words(
            counts, self.firsts[places], self.sizes[places], self.origin[places], self.pieces
        )

    def then(self, other: "Words") -> "Words":
        """Followed by another view of the same texts."""
        firsts = np.concatenate([self.firsts, other.firsts + len(self.pieces)])
        return Words(*map(np.concatenate, zip(self, other, strict=True)))._replace(firsts=firsts)

    def replacing(self, chosen: Numbers, others: "Words", by: Numbers | int) -> "Words":
        firsts, sizes, origin = self.firsts.copy(), self.sizes.copy(), self.origin.copy()
        firsts[chosen] = len(self.pieces) + others.firsts[by]
        sizes[chosen], origin[chosen] = others.sizes[by], others.origin[by]
        return Words(
            self.counts, firsts, sizes, origin, np.concatenate([self.pieces, others.pieces])
        )

    def cropped(self, lengths: Numbers, keys: Keys) -> "Words":
        starts = (uniform(keys, "span")[0] * (self.counts - lengths + 1)).astype(np.int64)
        owners, places = spread(self.counts)
        return self.only((places >= starts[owners]) & (places < (starts + lengths)[owners]))

    def thinned(self, chance: float, keys: Keys) -> "Words":
        """At least one word of each text stays."""
        draws = draws_for(self.counts, keys, "drop")
        largest = np.maximum.reduceat(draws, offsets_of(self.counts)[:-1])
        return self.only(draws >= np.minimum(chance, largest).repeat(self.counts))

    def flat(self) -> tuple[Numbers, Numbers, Numbers]:
        """The pieces in use, each one's word, and its place in that word."""
        words, places = spread(self.sizes)
        return self.pieces[self.firsts[words] + places], words, places


def _names(firsts: Numbers, sizes: Numbers, pieces: Numbers) -> Keys:
    """A hash of each word's pieces."""
    words, places = spread(sizes)
    hashes = derive(pieces[firsts[words] + places] << 8 | places, "word")
    return np.add.reduceat(hashes, offsets_of(sizes)[:-1])


class Synonyms:
    """Any other of its group may replace a word. A phrase can replace, but not be replaced."""

    def __init__(self, groups: Sequence[Sequence[str]], tokeniser: Tokeniser) -> None:
        kept = [[word for word in group if tokeniser(word).sizes] for group in groups]
        kept = [group for group in kept if len(group) > 1]
        self.texts = [word for group in kept for word in group]
        tokens = [np.frombuffer(tokeniser(word).pieces, np.uint32) for word in self.texts]
        sizes, numbers = np.array(list(map(len, tokens)), np.int64), np.arange(len(tokens))
        pieces = np.concatenate([np.empty(0, np.int64), *tokens])
        self.words = Words(sizes * 0, offsets_of(sizes)[:-1], sizes, MASKED - 1 - numbers, pieces)
        lengths = np.array(list(map(len, kept)), np.int64)
        owners, self._places = spread(lengths)
        self._lengths = lengths[owners]
        names = _names(self.words.firsts, sizes, pieces) if tokens else np.empty(0, np.uint64)
        self._known, self._entries = np.unique(names, return_index=True)

    def swap(self, words: Words, chosen: Numbers, draws: NDArray[Any]) -> Words:
        if not len(chosen):
            return words
        names = _names(words.firsts[chosen], words.sizes[chosen], words.pieces)
        found = self._known[:-1].searchsorted(names)
        is_known = self._known[found] == names
        chosen, entries = chosen[is_known], self._entries[found[is_known]]
        places, lengths = self._places[entries], self._lengths[entries]
        steps = 1 + (draws[chosen] * (lengths - 1)).astype(np.int64)
        return words.replacing(chosen, self.words, entries - places + (places + steps) % lengths)


def random_view(
    words: Words, keys: Keys, number: int, settings: TextViews, synonyms: Synonyms, mask: int
) -> Words:
    """Views `2k` and `2k + 1` are the two parts of one split. No view is left without a word."""
    if settings.split != "none":
        words = _part(words, derive(keys, "split", number // 2), number % 2, settings.split)
    keys = derive(keys, "view", number)
    if settings.crop < 1:
        shares = 1 - (1 - settings.crop) * uniform(keys, "crop")[0]
        words = words.cropped(np.ceil(shares * words.counts).astype(np.int64), keys)
    if settings.drop_words:
        words = words.thinned(settings.drop_words, keys)
    if synonyms.texts and settings.swap_words:
        chosen = np.flatnonzero(draws_for(words.counts, keys, "swap") < settings.swap_words)
        words = synonyms.swap(words, chosen, draws_for(words.counts, keys, "synonym"))
    if settings.mask_words:
        chosen = np.flatnonzero(draws_for(words.counts, keys, "mask") < settings.mask_words)
        words = words.replacing(chosen, Words(*np.array([[1], [0], [1], [MASKED], [mask]])), 0)
    return words


def _part(words: Words, keys: Keys, side: int, how: str) -> Words:
    """From a third to two thirds of the words. A text of one word is both of its parts."""
    owners, ranks = spread(words.counts)
    if how == "random":
        ranks = ranks_within(owners, draws_for(words.counts, keys, "deal"))
    cuts = np.rint((1 + uniform(keys, "cut")[0]) / 3 * words.counts).clip(1, words.counts - 1)
    is_first = (ranks < cuts[owners]) != (uniform(keys, "turn")[0] < 0.5)[owners]
    return words.only((is_first == bool(side)) | (words.counts == 1)[owners])
