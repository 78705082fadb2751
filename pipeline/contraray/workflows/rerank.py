"""`rerank patterns` and `rerank experiment`."""

import os
from collections.abc import Sequence
from typing import Any

from contraray.config.loading import Overrides
from contraray.config.rerank import Reranking
from contraray.errors import InputError
from contraray.preference.candidates import Vectors
from contraray.preference.experiment import contenders, curves, replay, split_users
from contraray.preference.sharing import shared_network
from contraray.preference.sheet import Sheet
from contraray.reading.files import stamp
from contraray.reading.sources import refuse_to_overwrite
from contraray.row_files import write_rows
from contraray.storage import Location
from contraray.workflows.console import say
from contraray.workflows.rerank_space import Space
from contraray.workflows.reranker import ratings_in


def patterns(
    places: Sequence[Any],
    output: str | os.PathLike[str],
    distance: float,
    min_index: float = 0.1,
    max_size: int = 3,
    overrides: Overrides = (),
) -> dict[str, Any]:
    from contraray.preference.patterns import colocations, read_places

    files = [Location.of(place) for place in places if isinstance(place, str | os.PathLike)]
    refuse_to_overwrite(Location.of(output), (stamp(file.info()) for file in files))
    read = read_places(places, Reranking().changed(overrides).data)
    if not (found := colocations(read, distance, min_index, max_size)):
        raise InputError(
            f"No pattern of these {len(read.points):,} places has an index of {min_index:g}. "
            "Raise --distance or lower --min-index."
        )
    write_rows(output, found)
    counts = {"places": len(read.points), "categories": len(set(read.categories))}
    return {"output": str(output), **counts, "patterns": len(found), "best": found[:5]}


def experiment(
    candidates: Any,
    ratings: Any,
    output: str | os.PathLike[str],
    *,
    encoder: str | None = None,
    vectors: Any = None,
    tower: str | None = None,
    intents: Any = None,
    others: Any = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    from contraray.preference.plot import plot

    asked, folder = Reranking().changed(overrides), Location.of(output)
    if folder.info().is_file:
        raise InputError(f"{folder} is a file. --output names a folder.")
    space = Space(candidates, asked.data, encoder, vectors, tower)
    rated, shared = ratings_in(ratings, space), None
    stated = None if intents is None else _intents(intents, space, asked, [*rated])
    if not (users := split_users(space.candidates, rated, asked.experiment, stated)):
        raise InputError("No user likes two candidates: one to feed back, and one to find.")
    if others is not None:
        teachers = ratings_in(others, space)
        if both := teachers.keys() & rated.keys():
            say(f"Not training on {len(both):,} of the other users, since they are replayed.")
        teachers = {name: each for name, each in teachers.items() if name not in both}
        shared = shared_network(space.candidates.vectors, teachers, asked.rerank)
    say(f"Replaying {len(users):,} users; {len(rated) - len(users):,} more have under two likes.")
    starts = contenders(space.candidates, asked.rerank, shared)
    rows = curves({k: [replay(v, u, asked.experiment) for u in users] for k, v in starts.items()})
    write_rows(str(folder / "curves.csv"), rows)
    (folder / "curves.png").write(plot({"": rows}, asked.experiment.k))
    return {"output": str(folder), "users": len(users), "k": asked.experiment.k, "curves": rows}


def _intents(source: Any, space: Space, asked: Reranking, users: list[str]) -> dict[str, Vectors]:
    own = asked.data.model_copy(update={"text_column": "intent"})
    sheet = Sheet(source, own, ["user"])
    wishes = dict(
        zip(sheet.filled(sheet.needed("user")), sheet.table[sheet.needed("text")], strict=True)
    )
    for user in (user for user in users if user not in wishes):
        raise InputError(f'{sheet.name} has no intent for the user "{user}".')
    return {user: space.intent(wishes[user].as_py()) for user in users}
