"""What a reader makes of some data, with no cache between."""

import csv
import io

import pyarrow as pa

from contraray.data.packing import list_parts, pack_part
from contraray.modalities import reader_for
from contraray.storage import scratch_folder
from contraray.workflows.configure import configure
from contraray.workflows.prepare import open_sources
from runs import dotted


def records_in(data, **settings):
    """Their columns in the input's order, and under `skipped` each bad one's reason."""
    config, skipped = configure(data, None, dotted(settings)), []
    reader = reader_for(config)
    with scratch_folder() as folder:
        parts = list_parts(open_sources(data, config), folder)
        tables = [t for n, part in enumerate(parts) for t in pack_part(reader, part, n, skipped)]
    columns = pa.concat_tables(tables).to_pydict() if tables else {"id": []}
    return columns | {"skipped": {bad["id"]: bad["reason"] for bad in skipped}}


def as_csv(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


def saved(folder, name, text):
    (folder / name).write_text(text, "utf-8", newline="")
    return folder / name
