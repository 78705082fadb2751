"""Which candidates count as negatives, and how much. A rule gives weights a tile at a time."""

from contraray.config import contrast as settings
from contraray.contrast.rows import Space
from contraray.contrast.selection.curriculum import Curriculum
from contraray.contrast.selection.debias import Debias
from contraray.contrast.selection.rules import Selection


def build_selection(chosen: settings.Selection, space: Space, seed: int) -> Selection:
    if chosen.kind == "curriculum":
        return Curriculum(chosen.curriculum, seed)
    if chosen.kind == "debias":
        return Debias(chosen.debias, space, seed)
    return Selection()
