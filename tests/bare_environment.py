"""A Python that has only what a model's requirements.txt brings, as links to what is installed."""

import functools
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


@functools.cache
def _needs(name, extra):
    listed = map(Requirement, metadata.requires(name) or ())
    return [each for each in listed if not each.marker or each.marker.evaluate({"extra": extra})]


def closure(lines):
    """The names of the packages that pip would install."""
    found, left = set(), list(map(Requirement, lines))
    while left:
        wanted = left.pop()
        for key in {
            (canonicalize_name(wanted.name), extra) for extra in ("", *wanted.extras)
        } - found:
            found.add(key)
            left += _needs(*key)
    return {name for name, _ in found}


@functools.cache
def _top_levels(name):
    package = metadata.distribution(name)
    lines = package.read_text("RECORD").splitlines()
    tops = {line.partition(",")[0].partition("/")[0] for line in lines} - {"..", "__pycache__"}
    return [package.locate_file(top) for top in tops]


def link(names, folder):
    folder.mkdir()
    for place in {place for name in names for place in _top_levels(name)}:
        (folder / place.name).symlink_to(place)
    return folder
