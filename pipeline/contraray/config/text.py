"""Settings of the text modality."""

from typing import Literal

from pydantic import Field

from contraray.config.section import Section


class TextViews(Section):
    split: Literal["none", "random", "span"] = "none"
    """Give the two views disjoint parts of a text: words dealt at random, or its start and end."""
    crop: float = Field(default=1.0, gt=0, le=1)
    """Smallest share of the words that a random span keeps. 1 turns cropping off."""
    drop_words: float = Field(default=0.0, ge=0, le=1)
    """Chance that a word is deleted."""
    mask_words: float = Field(default=0.0, ge=0, le=1)
    """Chance that a word is replaced by the mask."""
    swap_words: float = Field(default=0.2, ge=0, le=1)
    """Chance that a word in `text.synonyms` is replaced by one of its synonyms."""


class Text(Section):
    SHAPING = frozenset({"dictionary", "synonyms"})

    unit: Literal["line", "file"] | None = None
    """What one text of a .txt file is. Unset: a model's own, or a file if in classes or over 50."""
    dictionary: str | None = None
    """A jieba user dictionary: a word on each line, and perhaps its frequency."""
    synonyms: str | None = None
    """A file with a group of synonyms on each line, between commas, tabs or spaces."""
    vocabulary: int = Field(default=100_000, ge=1)
    """Most words and pieces of words that have a vector, in the `bag` and `gru` encoders."""
    views: TextViews = TextViews()
