"""Tables of likes and dislikes: one user's, or many users'."""

from typing import Any, NamedTuple

import numpy as np

from contraray.config.rerank import Tables
from contraray.errors import InputError
from contraray.preference.candidates import Candidates
from contraray.preference.profile import Round
from contraray.preference.sheet import Sheet
from contraray.reading.columns import plain

_WORDS = {
    **dict.fromkeys(["like", "liked", "yes", "y", "true", "up", "+"], 1),
    **dict.fromkeys(["dislike", "disliked", "no", "n", "false", "down", "-"], -1),
}


class Ratings(NamedTuple):
    by_user: dict[str, Round]
    unknown: int
    """How many are of items that are no candidates."""


def read_round(source: Any, candidates: Candidates, settings: Tables) -> Round:
    """Rows with no rating are passed over, so a ranking with a few marked in it will do."""
    sheet = Sheet(source, settings, ["item", "rating"])
    if (user := sheet.column("user")) and len(set(sheet.texts(user))) > 1:
        raise InputError(f"{sheet.name} holds several users' ratings, and a re-ranker is one's.")
    column = sheet.needed("rating")
    has_scale = settings.like_from is not None or settings.dislike_to is not None
    if plain(column) == "rating" and set(sheet.texts(column)) - {None} == {"1"} and not has_scale:
        raise InputError(
            f'Every "{column}" in {sheet.name} is 1, which may be a like or one star.\n'
            "Pass --set data.like_from=1, or for stars --set data.like_from=4"
        )
    judged = zip(sheet.filled(sheet.needed("item")), _signs(sheet), strict=True)

    def row_of(item: str) -> int:
        """A ranking's CSV file has a `'` before an id that starts as a formula does."""
        return candidates.find(item if candidates.matches(item) else item.removeprefix("'"))

    return _round({row_of(item): sign for item, sign in judged if sign})


def read_ratings(source: Any, candidates: Candidates, settings: Tables) -> Ratings:
    """A user's later rating of an item overrules their earlier one."""
    sheet = Sheet(source, settings, ["user", "item", "rating"])
    user = sheet.needed("user")
    items = sheet.filled(sheet.needed("item", [user]))
    rows = {item: found[0] for item in set(items) if len(found := candidates.matches(item)) == 1}
    if not rows:
        raise InputError(
            f'{sheet.name} rates none of the candidates. Its first item is "{items[0]}", and '
            f'the first candidate\'s id is "{candidates.ids[0]}".'
        )
    signs: dict[str, dict[int, int]] = {}
    for name, item, sign in zip(sheet.filled(user), items, _signs(sheet), strict=True):
        if item in rows:
            signs.setdefault(name, {})[rows[item]] = sign
    by_user = {name: _round(signs[name]) for name in sorted(signs)}
    return Ratings(by_user, sum(item not in rows for item in items))


def _round(signs: dict[int, int]) -> Round:
    return Round(*(sorted(row for row in signs if signs[row] == sign) for sign in (1, -1)))


def _signs(sheet: Sheet) -> list[int]:
    """1 for a like, −1 for a dislike and 0 for neither."""
    column = sheet.needed("rating")
    texts = [(text or "").casefold() for text in sheet.texts(column)]
    others = [text for text in dict.fromkeys(texts) if text not in ("", *_WORDS)]
    numbers = dict(zip(others, sheet.parsed(column, others).tolist(), strict=True))
    for text in (text for text, number in numbers.items() if not np.isfinite(number)):
        raise sheet.error(texts.index(text), column, f'is "{text}", not like, dislike or a number')
    like_from, dislike_to = _thresholds(sheet, set(numbers.values()), "star" in plain(column))
    signs = {text: 1 if x >= like_from else -(x <= dislike_to) for text, x in numbers.items()}
    signs |= {"": 0, **_WORDS} | ({"-": 0} if numbers else {})  # Among numbers, a dash is none.
    return [signs[text] for text in texts]


def _thresholds(sheet: Sheet, values: set[float], are_stars: bool) -> tuple[float, float]:
    high, low = sheet.settings.like_from, sheet.settings.dislike_to
    if high is not None:
        return high, np.nextafter(high, -np.inf).item() if low is None else low
    if low is not None:
        return np.nextafter(low, np.inf).item(), low
    if values <= {-1, 0, 1} and not (are_stars and values):
        return 1, -1 if -1 in values else 0
    if min(values) >= 0 and max(values) <= 5:
        return 4, 3
    raise InputError(
        f"The ratings in {sheet.name} run from {min(values):g} to {max(values):g}.\n"
        "Pass --set data.like_from=NUMBER and --set data.dislike_to=NUMBER"
    )
