"""From a DATA argument to the parts that hold its images."""

from pyarrow import fs

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.modalities.image.downloads import NAMED_SETS, download
from contraray.modalities.image.from_archives import ARCHIVES, archive_parts
from contraray.modalities.image.from_arrays import image_rows
from contraray.modalities.image.from_tables import open_table
from contraray.modalities.image.records import SUFFIXES
from contraray.reading.arrays import array_parts, is_array_file
from contraray.reading.files import SPLITS, files_in, split_of, splits_and_classes, stamp
from contraray.reading.sources import Item, Part, Source, parts_of
from contraray.reading.tables import TABLES, TEXT_TABLES
from contraray.reading.text_tables import SHEETS
from contraray.storage import Location

IMAGES_PER_PART = 1000


def open_source(data: str, settings: Data) -> Source:
    """A folder is read as loose images if it has more of those than of files that hold many."""
    root = Location.of(data)
    if data in NAMED_SETS and not root.exists():
        root = Location.of(download(data))
    base, files = files_in(root)
    loose = [name for name in files if name.lower().endswith(SUFFIXES)]
    packed = [
        name
        for name in files
        if (name.lower().endswith((*ARCHIVES, ".parquet")) or is_array_file(name))
        and not (name.endswith(".gz") and name.removesuffix(".gz") in files)
    ]
    if not packed and not loose:
        packed = [name for name in files if name.lower().endswith(TEXT_TABLES + SHEETS)]
    if not packed and not loose:
        raise InputError(
            f"{root} holds no images. Give a folder of them, a zip or tar archive, Parquet, "
            "a CSV or JSON table of paths, IDX, .npy or .npz."
        )
    is_loose = len(loose) > len(packed)
    is_table = not is_loose and all(name.lower().endswith(TABLES) for name in packed)
    if settings.group_column not in (None, "label") and not is_table:
        raise InputError(f"{root} is not a table, so data.group_column can only be label.")
    used = {name: files.pop(name) for name in (loose if is_loose else packed)}
    source = _open_loose(base, used) if is_loose else _open_packed(base, used, settings)
    split = SPLITS.get(root.name.lower())
    return Source(
        root.name,
        source.stamps,
        lambda folder: [part.within(split=split) for part in source.parts(folder)],
        ignored=[str(base / name) for name in files],
    )


def _open_loose(folder: Location, files: dict[str, fs.FileInfo]) -> Source:
    items = [
        Item(name, folder / name, label, split)
        for name, (split, label) in zip(files, splits_and_classes(list(files)), strict=True)
    ]
    return Source(
        folder.name,
        [stamp(info) for info in files.values()],
        lambda _: parts_of(items, IMAGES_PER_PART),
    )


def _open_packed(folder: Location, files: dict[str, fs.FileInfo], settings: Data) -> Source:
    arrays = [name for name in files if is_array_file(name)]
    archives = [name for name in files if name.lower().endswith(ARCHIVES)]
    tables = {
        name: open_table(folder / name, settings, IMAGES_PER_PART)
        for name in files
        if name.lower().endswith(TABLES)
    }

    def parts(cache: Location) -> list[Part]:
        by_file = {name: table.parts(cache) for name, table in tables.items()}
        for name in archives:
            by_file[name] = archive_parts(folder / name, settings.label_column, IMAGES_PER_PART)
        if arrays:
            by_file |= zip(
                arrays,
                array_parts([folder / n for n in arrays], settings, "images", image_rows),
                strict=True,
            )
        return [
            part.within(f"{name}:" if len(files) > 1 else "", split_of(name))
            for name in files
            for part in by_file[name]
        ]

    stamps = [stamp(files[name]) for name in arrays + archives]
    return Source(folder.name, stamps + [s for t in tables.values() for s in t.stamps], parts)
