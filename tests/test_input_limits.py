"""Files that are too large, damaged or hostile."""

import gzip
import io
import json
import os
import pickle
import re
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contraray.config.settings import Data
from contraray.environment import home
from contraray.errors import InputError
from contraray.reading import limits
from contraray.reading.tables import read_table
from contraray.storage import Location
from graphs import molecules
from reading import records_in
from support import encoded, noise_images, write
from test_graph_sources import TU, planetoid, serving
from test_image_sources import FILES, idx, tar

pytestmark = pytest.mark.integration

PICTURE = encoded(noise_images(1, 8, 8)[0])


def zipped(file, files, claimed=None, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        archive.infolist()[-1].file_size = claimed or archive.infolist()[-1].file_size
    return file


def png_of(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PICTURE[24:29]
    return PICTURE[:12] + header + struct.pack(">I", zlib.crc32(header)) + PICTURE[33:]


def hollow(file, size):
    """Of zeros, which take no room on the disk."""
    os.truncate(write(file, b""), size)
    return file


def with_a_far_cell(file, value="stray"):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD1048576"] = "text", "near by", value
    book.active["XFD1048576"].number_format = "0.0"
    book.save(file)
    return file


def with_no_stated_extent(file):
    with zipfile.ZipFile(file) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    return zipped(file, {k: re.sub(rb"<dimension[^>]*>", b"", v) for k, v in files.items()})


def ods_with_a_far_cell(file):
    cell = '<table:table-cell office:value-type="string"><text:p>a</text:p></table:table-cell>'
    content = f"""<office:spreadsheet><table:table table:name="a">
        <table:table-row>{cell}</table:table-row>
        <table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row>
        <table:table-row><table:table-cell table:number-columns-repeated="16000"/>{cell}
        </table:table-row></table:table></office:spreadsheet>"""
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    files = {"mimetype": kind, "META-INF/manifest.xml": "", "content.xml": content}
    return zipped(file, {name: re.sub(r"\n *", "", text) for name, text in files.items()})


def too_large(root):
    """Each would take gigabytes to read. Only their headers are real, so they are quick to make."""
    (member := tarfile.TarInfo("a.png")).size = 7 << 30
    shape = struct.pack(">HBB3I", 0, 8, 3, 1 << 20, 1 << 10, 1 << 10)
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"shape": (1 << 30, 8, 8), "fortran_order": False, "descr": "|u1"}
    )
    write(planetoid(root / "cites") / "ind.toy.test.index", b"5\n3000000000\n")
    return {
        write(root / "a.png", png_of(20_000, 20_000)): "over 178,956,970 pixels",
        hollow(root / "b.png", 8 << 30): "over 1,073,741,824 bytes",
        zipped(root / "a.zip", {"a.png": PICTURE}, 3 << 30): "expands to 3,221,225,472",
        zipped(root / "b.zip", {"a.png": PICTURE}, 3 << 29): "over 1,073,741,824 bytes",
        zipped(root / "c.zip", {"a.png": PICTURE}, 9, zipfile.ZIP_BZIP2): "other than Deflate",
        with_a_far_cell(root / "b.xlsx"): "reaches to the cell XFD1048576",
        with_no_stated_extent(with_a_far_cell(root / "c.xlsx")): "reaches to the cell XFD1048576",
        ods_with_a_far_cell(root / "a.ods"): "over 100,000,000 cells",
        write(root / "a.tar.gz", gzip.compress(member.tobuf())): "expands to 7,516,193,280",
        zipped(root / "a.npz", {"x.npy": header.getvalue()}, 3 << 30): "expands to",
        zipped(root / "b.npz", {"x.npy": header.getvalue()}): "can't be read as an array",
        write(root / "a-idx3-ubyte.gz", gzip.compress(shape)): "expands to 1,099,511,627,776",
        zipped(root / "a.xlsx", {"xl/workbook.xml": b""}, 3 << 30): "expands to",
        hollow(root / "a.txt", 8 << 30): "a line of over 67,108,864 characters",
        hollow(root / "a.csv", 8 << 30): "a line of over 67,108,864 characters",
        root / "cites": "expands to",
        write(root / "a.jsonl", b'{"edges": [], "num_nodes": 9000000000}'): "1 to 1,000,000",
    }


CAPPED = """
import json, resource, sys
from PIL import Image
import contraray.workflows.prepare as workflow
from contraray.errors import InputError
from contraray.workflows.configure import configure

Image.MAX_IMAGE_PIXELS = None  # As some libraries do.
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for file in sys.argv[1:]:
    try:
        print(json.dumps(str(workflow.prepare(file, configure(file, None, {}), in_process=True))))
    except InputError as error:
        print(json.dumps(str(error)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_what_is_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    cases = too_large(tmp_path)
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # Each has a stack.
    environment = os.environ | threads | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *cases], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    for (file, cause), line in zip(cases.items(), done.stdout.splitlines(), strict=True):
        assert file.name in json.loads(line) and cause in json.loads(line)


def test_a_far_cell_that_is_only_styled_does_not_count(tmp_path):
    file = with_a_far_cell(tmp_path / "a.xlsx", None)
    assert read_table(Location.of(file), Data()).to_pydict() == {"text": ["near by"]}


def test_a_cell_past_the_limit_is_a_bad_record(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_TEXT", 9)
    pd.DataFrame({"text": ["just fits", "is too long"]}).to_parquet(tmp_path / "a.parquet")
    found = records_in(tmp_path / "a.parquet")
    assert (found["text"], found["skipped"]) == (["just fits"], {"1": "it has over 9 characters"})


def test_an_archive_reaches_nothing_outside_itself(tmp_path):
    outside = write(tmp_path / "private.png", PICTURE)
    (inner := tmp_path / "data" / "deep").mkdir(parents=True)
    escaping = {"../up.png": PICTURE, str(tmp_path / "absolute.png"): PICTURE}
    with tarfile.open(tar(inner / "a.tar", escaping), "a") as archive:
        for name, target in {"link.png": outside, "loop.png": "loop.png"}.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(target)
            archive.addfile(link)
    zipped(inner / "a.zip", escaping)
    before = sorted(tmp_path.rglob("*"))
    found = records_in(inner)
    assert len(found["id"]) == 4 and list(found["skipped"]) == ["a.tar:link.png", "a.tar:loop.png"]
    assert sorted(tmp_path.rglob("*")) == before


def test_a_fetched_archive_is_unpacked_only_in_its_folder(tmp_path, monkeypatch):
    files = {f"ODD/ODD_{kind}.txt": text for kind, text in TU.items()}
    zipped(tmp_path / "ODD.zip", files | {"../../up.txt": "", str(tmp_path / "absolute.txt"): ""})
    with serving(tmp_path) as url:
        monkeypatch.setattr("contraray.modalities.graph.sources.TU_URL", url)
        assert records_in("tu:ODD")["nodes"] == [4, 2, 1]
    assert [file.parent for file in home().rglob("up.txt")] == [home() / "downloads" / "ODD"]
    assert not (tmp_path / "absolute.txt").exists()


def test_a_damaged_or_unreadable_member_is_listed_and_the_rest_are_used(tmp_path):
    others = {"a.png": PICTURE, "a.dng": b"", "b.HEIC": b"", "notes.txt": b"", "c.png": PICTURE}
    found = records_in(zipped(tmp_path / "a.zip", others, claimed=9))
    assert found["id"] == ["a.png"] and list(found["skipped"]) == ["c.png", "b.HEIC"]


class Runs:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


@pytest.mark.parametrize("kind", ["image", "vector"])
def test_an_array_of_objects_runs_no_code(kind, tmp_path):
    objects = np.full((2, 4), Runs(tmp_path / "ran"))
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", x=objects)
    write(tmp_path / "b.npy", pickle.dumps(objects))
    for name in ("a.npy", "a.npz", "b.npy"):
        with pytest.raises(InputError, match=f"{name}.* can't be read as an array"):
            records_in(tmp_path / name, modality=kind)
    assert not (tmp_path / "ran").exists()


def test_a_planetoid_pickle_cannot_pass_bytes_off_as_pointers(tmp_path):
    class Pointers:
        def __reduce__(self):
            return np.ndarray, ((1,), np.dtype(object), b"\x08" * 8)

    write(planetoid(tmp_path) / "ind.toy.ally", pickle.dumps(Pointers()))
    with pytest.raises(InputError, match=r"ind.toy.ally can't be read"):
        records_in(tmp_path)


def test_names_of_files_and_columns_never_become_sql_or_patterns(tmp_path):
    name = "x'); COPY (SELECT 1) TO 'ran'; --"
    write(tmp_path / "a1.csv", b"text\nanother file")
    for file, text in {
        "a[1]'*.csv": f"{name}\tlabel\nsome words\ta\n",
        "a.json": json.dumps([{name: "some words", "label": "a"}, {name: 7, "label": "b"}]),
    }.items():
        found = records_in(write(tmp_path / file, text.encode()), data__text_column=name)
        assert (found["text"][0], found["label"][0]) == ("some words", "a")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    root = tmp_path_factory.mktemp("sound")
    frame = pd.DataFrame({"text": ["one, two", 'a "b"', "c"], "label": [1, 2, 1]})
    frame.to_csv(root / "a.csv")
    frame.to_parquet(root / "a.parquet")
    frame.to_excel(root / "a.xlsx")
    frame.to_json(root / "a.json", orient="records")
    np.savez_compressed(root / "a.npz", x=noise_images(3, 4, 4), y=[0, 1, 0])
    np.save(root / "a.npy", np.linspace(-1, 1, 6).reshape(2, 3))
    write(root / "a-idx3-ubyte.gz", gzip.compress(idx(noise_images(3, 4, 4)), mtime=0))
    write(root / "a.jsonl", "\n".join(map(json.dumps, molecules(2))).encode())
    write(root / "a.edges", b"1 2\n2 3\n")
    zipped(root / "a.zip", FILES), tar(root / "a.tar.gz", mode="w:gz"), tar(root / "a.tar")
    return sorted(root.iterdir())


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_a_damaged_file_gives_records_or_a_message_and_never_a_traceback(
    sound, tmp_path_factory, random
):
    file = random.choice(sound)
    content = bytearray(file.read_bytes())
    start = random.randrange(len(content))
    size = random.choice([1, 4, len(content)])
    content[start : start + size] = random.randbytes(size % len(content))
    try:
        found = records_in(write(tmp_path_factory.mktemp("damaged") / file.name, content))
    except InputError as error:
        assert file.name in str(error)
    else:
        assert None not in found["id"]
