"""From a text to its words and their pieces, as 32-bit numbers."""

import array
import functools
import itertools
import json
import logging
import re
import unicodedata
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from contraray.errors import InputError

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002ffff"
_HAS_HAN = re.compile(f"[{_HAN}]")
_MARKS = "\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e"  # `\w` leaves out combining signs.
_WORD = re.compile(rf"[\w{_MARKS}]+|[^\s\ufe0f\u200b-\u200f\ufeff\x00-\x1f]")
_RUNS_WITH_HAN = re.compile(rf"([a-z0-9]*[{_HAN}][{_HAN}a-z0-9]*)")
_LONGEST_WORD = 40
_GRAM = 4


class Tokens(NamedTuple):
    pieces: bytes
    """Unsigned 32-bit numbers."""
    sizes: bytes
    """How many of them each word has."""


class Tokeniser(Protocol):
    def words(self, text: str) -> list[str]: ...

    def __call__(self, text: str) -> Tokens: ...


def tokeniser_for(description: dict[str, Any]) -> Tokeniser:
    """From what `describe` gave. They are slow to build, so each process keeps them."""
    if "pretrained" in description:
        return _pretrained(description["pretrained"])
    return _words(tuple(description["dictionary"]))


class Words:
    """A piece is a hash, so that text is tokenised once, before the vocabulary is known."""

    def __init__(self, dictionary: tuple[str, ...]) -> None:
        self.dictionary = dictionary

    def words(self, text: str) -> list[str]:
        text = text.lower() if text.isascii() else normalised(text)
        if not _HAS_HAN.search(text):
            return _WORD.findall(text)
        runs = enumerate(_RUNS_WITH_HAN.split(text))
        return [w for n, run in runs for w in (self._jieba.cut if n % 2 else _WORD.findall)(run)]

    def __call__(self, text: str) -> Tokens:
        pieces = list(map(_pieces_of, self.words(text)))
        return Tokens(b"".join(pieces), bytes([len(each) >> 2 for each in pieces]))

    @functools.cached_property
    def _jieba(self) -> Any:
        with warnings.catch_warnings(action="ignore"):
            import jieba

        cutter = jieba.Tokenizer()
        # Left to itself, jieba would load an unchecked cache from the shared temporary folder.
        cutter.FREQ, cutter.total = cutter.gen_pfdict(cutter.get_dict_file())
        cutter.initialized = True
        for line in self.dictionary:
            word, *rest = normalised(line).split()
            cutter.add_word(word, int(rest[0]) if rest and rest[0].isdecimal() else None)
        return cutter


def normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@functools.lru_cache(maxsize=1 << 18)
def _pieces_of(word: str) -> bytes:
    """The word, then its characters if it is Chinese, or else its runs of four letters."""
    start, marked = word[:_LONGEST_WORD], f"<{word[:_LONGEST_WORD]}>"
    if _HAS_HAN.search(word):
        parts = list(start) if len(word) > 1 else []
    else:
        places = range(len(marked) - _GRAM + 1) if len(marked) > _GRAM else ()
        parts = [f" {marked[place : place + _GRAM]}" for place in places]
    hashes = [zlib.crc32(each.encode(errors="replace")) for each in (word, *parts)]
    return array.array("I", hashes).tobytes()


class Pretrained:
    """A Hugging Face tokeniser, with no special tokens and no limit on length."""

    def __init__(self, definition: str) -> None:
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_str(definition)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # A "[SEP]" in a text stays text.

    def _grouped(self, text: str) -> tuple[Any, list[int]]:
        clean = text.encode(errors="replace").decode()
        encoding = self.tokenizer.encode(clean, add_special_tokens=False)
        runs = (len(list(run)) for _, run in itertools.groupby(encoding.word_ids))
        # Some tokenisers take a whole unspaced sentence for one word.
        return encoding, [size for run in runs for size in ([run] if run <= 8 else [1] * run)]

    def words(self, text: str) -> list[str]:
        encoding, sizes = self._grouped(text)
        ends, spans = itertools.accumulate(sizes, initial=0), encoding.offsets
        return [text[spans[a][0] : spans[b - 1][1]].strip() for a, b in itertools.pairwise(ends)]

    def __call__(self, text: str) -> Tokens:
        encoding, sizes = self._grouped(text)
        return Tokens(array.array("I", encoding.ids).tobytes(), bytes(sizes))


_words = functools.lru_cache(maxsize=2)(Words)
_pretrained = functools.lru_cache(maxsize=2)(Pretrained)


def transformers_module() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            "A Hugging Face encoder needs an extra: pip install 'contraray[transformers]'"
        ) from error
    transformers.logging.set_verbosity(logging.ERROR)
    transformers.logging.disable_progress_bar()
    return transformers


@functools.cache
def describe_pretrained(name: str) -> dict[str, Any]:
    """All that it takes to build the model and its tokeniser again with no hub."""
    transformers = transformers_module()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f'encoder.name "{name}" is not bag, gru or a Hugging Face model that can be loaded: '
            + str(error).partition("\n")[0]
        ) from error
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    marked = backend.encode("a")
    inside = [n for n, sequence in enumerate(marked.sequence_ids) if sequence is not None]
    positions = getattr(config, "max_position_embeddings", 514)
    return {
        "pretrained": backend.to_str(),
        "config": json.loads(config.to_json_string(use_diff=False)) | {"_name_or_path": ""},
        "before": marked.ids[: inside[0]],
        "after": marked.ids[inside[-1] + 1 :],
        "mask": tokenizer.mask_token_id or tokenizer.unk_token_id or 0,
        "longest": min(tokenizer.model_max_length, positions - 2 * (positions % 64 == 2)),
    }


def pools_by_first_token(name: str) -> bool:
    """By its config for sentence-transformers, if it has one."""
    try:
        file = transformers_module().utils.cached_file(name, "1_Pooling/config.json")
    except OSError:
        return False
    config = json.loads(Path(file).read_bytes()) if file else {}
    return bool(config.get("pooling_mode_cls_token")) or config.get("pooling_mode") == "cls"
