"""Co-location patterns: sets of categories whose places tend to lie near each other.

A pattern's participation index is the smallest share, over its categories, of that category's
places which lie near places of all the others. Adding a category never raises it, so only patterns
that pass are grown.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from contraray.config.rerank import Tables
from contraray.errors import InputError
from contraray.preference.candidates import folded
from contraray.preference.sheet import Sheet
from contraray.reading.columns import usual_column

MOST_CATEGORIES = 1000
MOST_PATTERNS = 200_000
_EARTH_RADIUS = 6_371_009


class Places(NamedTuple):
    categories: list[str]
    points: NDArray[np.float64]
    """In a plane, or on the globe as three coordinates in metres."""


def read_places(sources: Sequence[Any], settings: Tables) -> Places:
    sheets = [Sheet(each, settings, ["category", "latitude", "longitude"]) for each in sources]
    points = [_points(sheet) for sheet in sheets]
    if len({each.shape[1] for each in points}) > 1:
        raise InputError("Some of the tables have x and y, and some latitude and longitude.")
    categories = [name for sheet in sheets for name in sheet.filled(sheet.needed("category"))]
    first: dict[str, str] = {}
    spelt = {name: first.setdefault(folded(name), name) for name in dict.fromkeys(categories)}
    return Places([spelt[name] for name in categories], np.concatenate(points))


def _points(sheet: Sheet) -> NDArray[np.float64]:
    x, y = (usual_column(sheet.table.schema.names, [name]) for name in "xy")
    if x and y and not sheet.column("latitude"):
        return np.column_stack([sheet.numbers(x), sheet.numbers(y)])
    angles = []
    for job, limit in (("latitude", 90), ("longitude", 360)):
        degrees = sheet.numbers(column := sheet.needed(job))
        for row in np.flatnonzero(np.abs(degrees) > limit).tolist():
            raise sheet.error(row, column, f"is {degrees[row]:g}, which is no {job} in degrees")
        angles.append(np.radians(degrees))
    up, around = angles
    across = np.cos(up)
    return _EARTH_RADIUS * np.column_stack(
        [across * np.cos(around), across * np.sin(around), np.sin(up)]
    )


def colocations(
    places: Places, distance: float, min_index: float, max_size: int
) -> list[dict[str, Any]]:
    """Highest index first."""
    if not (0 < distance < np.inf and 0 <= min_index <= 1 and max_size >= 2):
        raise InputError("The distance is above 0, the index from 0 to 1, and the size 2 or more.")
    names = sorted(set(places.categories))
    if len(names) > MOST_CATEGORIES:
        raise InputError(
            f"The places have {len(names):,} categories, and the limit is {MOST_CATEGORIES:,}. "
            "Is data.category_column right?"
        )
    numbers = {name: number for number, name in enumerate(names)}
    kinds = np.array([numbers[name] for name in places.categories])
    counts = np.bincount(kinds).tolist()
    near = _nearness(places.points[np.argsort(kinds, kind="stable")], counts, distance)

    def index_of(pattern: tuple[int, ...]) -> float:
        shares = []
        for own in pattern:
            taking_part = near[own][own]
            for other in pattern:
                taking_part &= near[own][other]
            shares.append(taking_part.bit_count() / counts[own])
        return min(shares)

    found: dict[tuple[int, ...], float] = {}
    level: list[tuple[int, ...]] = [(kind,) for kind in range(len(names))]
    for size in range(2, min(max_size, len(names)) + 1):
        for _, alike in itertools.groupby(level, lambda pattern: pattern[:-1]):
            for first, second in itertools.combinations(alike, 2):
                if (index := index_of(pattern := (*first, second[-1]))) and index >= min_index:
                    found[pattern] = index
            if len(found) > MOST_PATTERNS:
                raise InputError(
                    f"There are over {MOST_PATTERNS:,} patterns. "
                    "Raise --min-index, or lower --distance or --max-size."
                )
        level = [pattern for pattern in found if len(pattern) == size]
    return [
        {"id": row, "pattern": [names[n] for n in pattern], "participation_index": found[pattern]}
        for row, pattern in enumerate(sorted(found, key=lambda pattern: -found[pattern]), 1)
    ]


def _nearness(points: NDArray[np.float64], counts: list[int], distance: float) -> list[list[int]]:
    """`[a][b]` has a bit for each place of category `a`: whether one of `b` is near it. Only each
    place's nearest is sought, so a crowd of places costs no more than a scattering."""
    if points.shape[1] == 3:  # The chord under an arc of that length.
        distance = 2 * _EARTH_RADIUS * np.sin(min(np.pi, distance / _EARTH_RADIUS) / 2)
    edges, reach = np.cumsum(counts)[:-1], distance * (1 + 1e-12)
    near: list[list[int]] = [[] for _ in counts]
    for others in np.split(points, edges):
        gaps, _ = KDTree(np.unique(others, axis=0)).query(points, distance_upper_bound=reach)
        for row, is_near in zip(near, np.split(np.isfinite(gaps), edges), strict=True):
            row.append(int.from_bytes(np.packbits(is_near).tobytes()))
    return near
