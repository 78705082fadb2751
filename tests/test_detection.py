"""The kind of data is found from the data."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.modalities.detection import kind_of
from support import write

LONG = ["a sentence of quite a few words", "and another one, of some more"]


@pytest.mark.parametrize(
    ("columns", "kind"),
    [
        ({"path": ["a.jpg", "b.png"], "source": ["web", "scan"], "target": [0, 1]}, "image"),
        ({"user_id": [1, 2], "photo_id": [3, 4], "file": ["a.jpg", "b.jpg"]}, "image"),
        ({"image": ["a.jpg", "b.png"], "caption": LONG}, "image"),
        ({"url": ["https://a.test/1", "https://a.test/2"], "label": [0, 1]}, "image"),
        ({"url": ["https://a.test/1", "https://a.test/2"], "text": LONG}, "text"),
        ({"stars": [1, 5], "what they said": LONG}, "text"),
        ({"source": ["a", "b"], "target": ["b", "c"]}, "node"),
        ({"User ID": [1, 2], "Book ID": [3, 4], "rating": [5, 1]}, "node"),
        ({"source": LONG, "target": LONG}, "pair"),
        ({"Question": LONG, "Answer": LONG}, "pair"),
        ({"sentence1": LONG, "sentence2": LONG, "score": [0.5, 4]}, "text"),
        ({"height": [1.5, 2], "weight": [3, 4], "target": [0, 1]}, "vector"),
    ],
)
def test_a_tables_columns_tell_its_kind(columns, kind, tmp_path):
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    assert kind_of(tmp_path / "a.csv", Data()) == kind


@pytest.mark.parametrize(
    ("shape", "low", "kind"),
    [
        ((9, 64), 0, "image"),
        ((9, 64), -1, "vector"),
        ((9, 30), 0, "vector"),
        ((9, 8, 8), 0, "image"),
    ],
)
def test_an_array_is_images_if_it_can_be(shape, low, kind, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).uniform(low, 1, shape))
    assert kind_of(tmp_path / "a.npy", Data()) == kind


def test_a_stray_picture_does_not_make_documents_images(tmp_path):
    for name in ("a/1.txt", "b/2.txt", "logo.png"):
        write(tmp_path / name, b"some words")
    assert kind_of(tmp_path, Data()) == "text"


def test_many_missing_files_are_not_taken_for_texts():
    with pytest.raises(InputError, match=r"0.jpg does not exist"):
        kind_of([f"photos/{n}.jpg" for n in range(20)], Data())


def test_finding_and_reading_data_does_not_wait_for_torch():
    readers = ", ".join(
        f"contraray.modalities.{kind}.reader"
        for kind in ("image", "graph", "node", "pair", "text", "vector")
    )
    code = f"import sys, contraray.workflows.prepare, {readers}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
