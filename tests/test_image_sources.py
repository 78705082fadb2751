"""Every form of source gives the same records."""

import functools
import gzip
import http.server
import io
import json
import os
import struct
import tarfile
import threading
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from contraray.config.loading import load_config
from contraray.data.packing import list_parts, pack_part
from contraray.environment import home
from contraray.errors import BadRecord, InputError
from contraray.modalities import reader_for
from contraray.modalities.image import records
from contraray.storage import Location
from support import encoded, noise_images, shards_of, write

IMAGES = noise_images(6, 8, 8)
LABELS = ["0", "0", "1", "1", "2", "2"]
FILES = {
    f"{label}/图 {i}.PNG": encoded(image)
    for i, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True))
}
NUMBERS = np.array(LABELS, dtype=np.uint8)


def read(*data, **settings):
    reader, skipped = (
        reader_for(load_config(None, {f"data.{k}": v for k, v in settings.items()})),
        [],
    )
    parts = list_parts(reader.open(list(map(str, data))), Location.of(home() / "parts"))
    tables = [
        table for n, part in enumerate(parts) for table in pack_part(reader, part, n, skipped)
    ]
    return pa.concat_tables(tables).to_pydict() | {"skipped": skipped}


def folder(root, files=FILES):
    for name, content in files.items():
        write(root / name, content)
    return root


def tar(file, files=FILES, mode="w"):
    with tarfile.open(file, mode) as archive:
        for name, content in files.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file


def zipped(root):
    with zipfile.ZipFile(root / "a.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in FILES.items():
            archive.writestr(f"top/{name}", content)
            archive.writestr(f"__MACOSX/top/{name}", b"junk")
    return root / "a.ZIP"


def web_dataset(root):
    for shard, rows in enumerate([range(4), range(4, 6)]):
        files = {f"{i}.png": encoded(IMAGES[i]) for i in rows}
        files |= {f"{i}.cls": LABELS[i].encode() for i in rows if i % 2}
        files |= {
            f"{i}.json": json.dumps({"label": int(LABELS[i])}).encode() for i in rows if not i % 2
        }
        tar(root / f"shard-{shard}.tar", files)
    return root


def parquet(root, column, **more):
    pq.write_table(
        pa.table({"picture": column, "Label": NUMBERS}, **more),
        root / "a.parquet",
        row_group_size=4,
    )
    return root / "a.parquet"


def table(root, name, text, encoding="utf-8"):
    return write(folder(root) / name, text.encode(encoding))


def rows(separator, end="\n"):
    return "".join(
        f"{name}{separator}{label}{end}" for name, label in zip(FILES, LABELS, strict=True)
    )


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def npz(root, *arrays, **named):
    np.savez(root / "a.npz", *arrays, **named)
    return root / "a.npz"


def npy_pair(root):
    np.save(root / "X.npy", IMAGES[:, None].astype(np.uint16) * 257)
    np.save(root / "y.npy", np.eye(3)[NUMBERS])
    return root


SOURCES = {
    "class folders": lambda root: folder(root, FILES | {".DS_Store": b"x", "0/._a.png": b"x"}),
    "file URI": lambda root: folder(root).as_uri(),
    "tar": lambda root: tar(root / "a.tar"),
    "tar.gz": lambda root: tar(root / "a.tar.gz", mode="w:gz"),
    "zip": zipped,
    "WebDataset": web_dataset,
    "Parquet of bytes": lambda root: parquet(root, list(FILES.values())),
    "Parquet of structs": lambda root: parquet(
        root, [{"bytes": b, "path": None} for b in FILES.values()]
    ),
    "Parquet of paths": lambda root: parquet(folder(root), list(FILES)),
    "CSV": lambda root: table(root, "a.csv", "path,label\n" + rows(",")),
    "CSV from Excel": lambda root: table(
        root, "a.CSV", "Photo;LABEL\r\n" + rows(";", "\r\n") + ";\r\n\r\n", "utf-8-sig"
    ),
    "CSV with a title": lambda root: table(root, "a.csv", "My photos\n\npath,label\n" + rows(",")),
    "CSV with a padded title": lambda root: table(
        root, "a.csv", "Photos,\r\n,\npath,label\n  \n" + rows(",")
    ),
    "TSV of URIs": lambda root: table(
        root, "a.tsv", "uri\tclass\n" + "".join(f"{(root / n).as_uri()}\t{n[0]}\n" for n in FILES)
    ),
    "JSON Lines": lambda root: table(
        root, "a.jsonl", "\n".join(json.dumps({"image": n, "label": int(n[0])}) for n in FILES)
    ),
    "IDX": lambda root: folder(
        root,
        {
            "my-images-idx3-ubyte.gz": gzip.compress(idx(IMAGES)),
            "my-images-idx3-ubyte": idx(IMAGES),
            "my-labels-idx1-ubyte": idx(NUMBERS),
        },
    ),
    "npz of floats": lambda root: npz(root, images=IMAGES / 255, labels=NUMBERS.astype(float)),
    "npz of flat rows": lambda root: npz(root, IMAGES.reshape(6, 64).astype(int), NUMBERS),
    "npz of grey as RGB": lambda root: npz(
        root, x=IMAGES[..., None].repeat(3, 3), y=NUMBERS[:, None]
    ),
    "npy pair": npy_pair,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_source_gives_the_same_pixels_and_labels(kind, tmp_path):
    found = read(SOURCES[kind](tmp_path))
    assert found["pixels"] == [image.tobytes() for image in IMAGES]
    assert (found["label"], found["skipped"], len(set(found["id"]))) == (LABELS, [], 6)


@pytest.fixture
def web(tmp_path):
    """The address of a server on loopback that serves `tmp_path`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_table_of_web_addresses(tmp_path, web):
    write(tmp_path / "a.png", encoded(IMAGES[0]))
    found = read(write(tmp_path / "a.csv", f"id,url\n007,{web}/a.png\n8,{web}/b.png".encode()))
    assert (found["id"], found["pixels"]) == (["007"], [IMAGES[0].tobytes()])
    assert found["skipped"][0]["id"] == "8" and "404" in found["skipped"][0]["reason"]


def test_hugging_face_class_names(tmp_path):
    features = {"info": {"features": {"Label": {"names": ["cat", "dog"]}}}}
    file = parquet(tmp_path, list(FILES.values()), metadata={"huggingface": json.dumps(features)})
    assert read(file)["label"] == ["cat", "cat", "dog", "dog", None, None]


def test_a_named_set_comes_through_torchvision(tmp_path, monkeypatch, web):
    from torchvision import datasets

    sizes = {"train": 4, "t10k": 2}
    for name, count in sizes.items():
        write(tmp_path / f"{name}-images-idx3-ubyte.gz", gzip.compress(idx(IMAGES[:count])))
        write(tmp_path / f"{name}-labels-idx1-ubyte.gz", gzip.compress(idx(NUMBERS[:count])))
    monkeypatch.setattr(datasets.FashionMNIST, "mirrors", [f"{web}/"])
    monkeypatch.setattr(
        datasets.FashionMNIST, "resources", [(f.name, None) for f in tmp_path.iterdir()]
    )
    found = read("fashion-mnist")
    assert found["split"] == ["train"] * 4 + ["test"] * 2
    assert found["label"][1:3] == ["T-shirt/top", "Trouser"]


@pytest.mark.parametrize(
    ("names", "splits", "labels"),
    [
        (["a.png", "b.png"], [None, None], [None, None]),
        (["car/a.png", "train/b.png"], [None, None], ["car", "train"]),
        (["Test/train/a.png", "train/car/b.png"], ["test", "train"], ["train", "car"]),
        (["train/a.png", "val/b.png"], ["train", "validation"], [None, None]),
        (["all/cat/a.png", "all/z.png"], [None, None], ["cat", None]),
    ],
)
def test_what_folders_say_about_splits_and_classes(tmp_path, names, splits, labels):
    found = read(folder(tmp_path / "data", dict(zip(names, FILES.values(), strict=False))))
    assert (found["id"], found["split"], found["label"]) == (names, splits, labels)


def test_ids_stay_distinct_across_sources(tmp_path):
    found = read(folder(tmp_path / "a" / "photos"), folder(tmp_path / "b" / "photos"))
    assert len(set(found["id"])) == 12


def test_links_are_followed_but_not_in_circles(tmp_path):
    (root := tmp_path / "data").mkdir()
    (root / "linked").symlink_to(folder(tmp_path / "elsewhere"))
    (root / "again").symlink_to(root)
    assert read(root)["label"] == LABELS


def test_bad_records_are_listed_with_the_reason_and_too_many_stop_the_run(tmp_path):
    bad = {
        "0/empty.jpg": b"",
        "0/text.png": b"hello",
        "1/cut.png": encoded(noise_images(1, 64, 64)[0])[:900],
    }
    folder(tmp_path, FILES | bad)
    with pytest.raises(InputError, match=r"(?s)3 of the 9 records.*empty.jpg: the file is empty"):
        shards_of(tmp_path)
    shards = shards_of(tmp_path, data__max_bad_share=0.5, data__holdout=0)
    assert shards.count("train") == 6 and [each["id"] for each in shards.skipped()] == list(bad)


def pickled(root):
    np.save(root / "a.npy", np.array([{"a": 1}, 2], dtype=object))
    return root / "a.npy"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda root: root / "missing", "missing does not exist"),
        (lambda root: root, "holds no images"),
        (lambda root: write(root / "a.zip", b"junk"), "a.zip can't be read as an archive"),
        (
            lambda root: write(root / "a.tar", tar(root / "b.tar").read_bytes()[:1600]),
            "a.tar can't be read",
        ),
        (lambda root: write(root / "a.parquet", b"junk"), "a.parquet can't be read as Parquet"),
        (lambda root: write(root / "a-idx3-ubyte", idx(IMAGES)[:-9]), "a-idx3-ubyte can't be read"),
        (lambda root: write(root / "a.csv", b"x,z\n1,2\n"), r"(?s)It has: x, z.*data.image_column"),
        (lambda root: table(root, "a.csv", "path,label\n" + rows(","), "utf-16"), "data.encoding"),
        (lambda root: npz(root, images=IMAGES - 128.0), "scale them"),
        (lambda root: npz(root, images=IMAGES, labels=NUMBERS[:4]), "4 labels for the 6"),
        (pickled, "a.npy can't be read as an array of numbers"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, make, message):
    with pytest.raises(InputError, match=message):
        read(make(tmp_path))


def stored(value, short_side=64):
    return records.unpack(*records.pack(value, short_side))


def test_every_kind_of_pixel_becomes_the_same_8_bit_image():
    colour = noise_images(1, 6, 10, 3)[0]
    image = Image.fromarray(colour)
    forms = [
        encoded(image.convert("RGBA")),
        encoded(image.convert("CMYK"), "TIFF"),
        encoded(image, "WEBP", lossless=True),
        encoded(image.quantize(method=Image.Quantize.MEDIANCUT), "GIF"),
        image,
        colour.transpose(2, 0, 1),
    ]
    assert all(np.array_equal(stored(form), colour) for form in forms)
    assert np.array_equal(stored(encoded(IMAGES[0].astype(np.uint16) * 257))[..., 0], IMAGES[0])
    assert (stored(encoded(Image.new("RGBA", (4, 4)))) == 255).all()


def test_exif_rotation_is_applied():
    (exif := Image.Exif())[0x0112] = 6
    image = noise_images(1, 6, 10)[0]
    assert np.array_equal(stored(encoded(image, exif=exif))[..., 0], np.rot90(image, -1))


def test_large_images_keep_their_aspect_and_are_stored_as_jpeg():
    photo = encoded(np.broadcast_to(np.uint8([200, 30, 90]), (600, 900, 3)).copy(), "JPEG")
    assert stored(photo, 40).shape == (40, 60, 3) and not records.pack(photo, 40)[-1]
    assert stored(photo, 300).shape == (300, 450, 3) and records.pack(photo, 300)[-1]
    assert np.abs(stored(photo, 300).astype(int) - [200, 30, 90]).max() <= 3
    assert stored(np.zeros((10, 5000), np.uint8)).shape == (10, 20, 1)


def test_formats_that_run_an_interpreter_are_not_opened():
    with pytest.raises(BadRecord, match="not an image in a known format"):
        stored(encoded(IMAGES[0], "EPS"))


def test_a_name_that_is_not_utf8_and_a_broken_link_to_a_table_are_named(tmp_path):
    (tmp_path / "a.zip").symlink_to(tmp_path / "gone")
    with pytest.raises(InputError, match=r"a.zip can't be opened"):
        read(tmp_path)
    write(tmp_path / os.fsdecode(b"caf\xe9.png"), b"")
    with pytest.raises(InputError, match=r"caf\\xe9.png' has a name that is not UTF-8"):
        read(tmp_path)


@given(
    st.tuples(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 3])),
    st.sampled_from(["PNG", "TIFF", "WEBP"]),
    st.sampled_from([1, 3, 6, 8]),
)
def test_any_image_is_stored_upright_and_as_its_array_would_be(shape, kind, orientation):
    pixels, (exif := Image.Exif())[0x0112] = noise_images(1, *shape)[0], orientation
    turned = np.rot90(pixels, {1: 0, 3: 2, 6: 1, 8: 3}[orientation])
    file = encoded(turned[..., 0] if shape[2] == 1 else turned, kind, lossless=True, exif=exif)
    assert np.array_equal(stored(file), stored(pixels))
    assert max(shape[:2]) > 2 * min(shape[:2]) or np.array_equal(stored(file), pixels)
