"""The forms in which MLflow, or a user, hands a model its input."""

from typing import Any

import numpy as np

from contraray.errors import InputError
from contraray.reading.cells import joined_texts
from contraray.reading.columns import column_groups, usual_column
from contraray.reading.tables import is_table


def request_items(request: Any, column: str) -> Any:
    """A list from a table's one column, a list or a string. Anything else is left as it is."""
    if is_table(request):
        return request_items(request[_only_column(request, column)], column)
    if isinstance(request, str):
        return [request]
    if isinstance(request, np.ndarray):
        return list(np.atleast_1d(request)) if request.dtype.kind in "OU" else request
    if hasattr(request, "to_pylist"):
        return request.to_pylist()
    return list(request) if isinstance(request, tuple) or hasattr(request, "iloc") else request


def names_in(table: Any) -> dict[str, Any]:
    """Its columns' names as texts, and as they are."""
    found = getattr(table, "column_names", None) or getattr(table, "columns", table)
    return {str(name): name for name in found}


def column_items(table: Any, chosen: str) -> Any:
    """The cells of a column or, for `a+b`, the joined texts of several."""
    names = names_in(table)
    group, *others = column_groups(chosen, list(names))
    if others:
        raise InputError(f'This model reads a text from each of "{chosen}". Pass one column.')
    found = [table[names[usual_column(list(names), [name]) or name]] for name in group]
    columns = [request_items(each, chosen) for each in found]
    return joined_texts(columns) if columns[1:] else columns[0]


def _only_column(table: Any, usual: str) -> Any:
    names = names_in(table)
    name = next(iter(names)) if len(names) == 1 else usual_column(list(names), [usual])
    if name is None:
        raise InputError(f'Pass one column, or name it "{usual}". Got: {list(names)}')
    return names[name]
