"""A model reads new images, documents and pairs as it read those that it was trained on."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import contraray
from contraray.workflows.search import search
from reading import records_in
from runs import prepared, pretrain, published, vectors_in
from support import encoded, noise_images, write
from text_files import SMALL
from texts import titles, translations

pytestmark = pytest.mark.integration

STORED = Path(__file__).parent / "stored" / "0.1"
COLOUR = noise_images(5, 12, 10, 3)


@pytest.fixture(scope="module")
def colour():
    return contraray.load(STORED / "colour")


def embedded(model, data, folder, **options):
    contraray.embed(model, data, folder / "out.parquet", **options)
    return vectors_in(folder / "out.parquet")


@pytest.mark.parametrize("white", [1, 255])
def test_floats_that_overshoot_are_clipped(colour, tmp_path, white):
    sharp = torch.tensor(COLOUR > 127).float().movedim(3, 1) * white
    images = F.interpolate(sharp, (20, 20), mode="bicubic").numpy()
    images[0] = np.nextafter(images[0].clip(0, white), np.float32(1000))
    assert images.min() < -0.2 * white and images.max() > 1.2 * white
    expected = colour.embed(np.rint(images.clip(0, white) * (255 / white)).astype(np.uint8))
    np.save(tmp_path / "images.npy", images)
    from_file = list(embedded(colour, tmp_path / "images.npy", tmp_path).values())
    for found in (colour.embed(images), colour.embed(list(images)), from_file):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-2.1, 2.6), (-0.42, 2.82), (0.3, 2.6)])
def test_normalised_floats_are_refused(colour, tmp_path, low, high):
    np.save(tmp_path / "images.npy", images := low + (high - low) * (COLOUR / 255))
    with pytest.raises(contraray.InputError, match=r"images.npy: pixels run from.*normalised"):
        records_in(tmp_path / "images.npy")
    with pytest.raises(contraray.InputError, match=r"Item 0: .*normalised"):
        colour.embed(list(images))


def test_an_images_scale_never_comes_from_its_neighbours(colour):
    dark = np.stack([COLOUR[0], COLOUR[1] * 0, COLOUR[2] // 64])
    np.testing.assert_allclose(colour.embed(dark.astype(float)), colour.embed(dark), atol=1e-5)
    with pytest.raises(contraray.InputError, match=r"Item 1: its pixels fit 0\.\.1 and others"):
        colour.embed(np.stack([COLOUR[0], COLOUR[1] / 255]))


@pytest.mark.parametrize(
    ("kind", "shape", "meant"),
    [
        ("grey", (40, 9216), (40, 96, 96)),
        ("grey", (1, 784), (1, 28, 28)),
        ("grey", (100, 100), (1, 100, 100)),
        ("grey", (3, 9, 7), (3, 9, 7)),
        ("colour", (3, 9, 7), (1, 3, 9, 7)),
    ],
)
def test_an_array_gives_a_row_for_each_image(kind, shape, meant):
    model, array = contraray.load(STORED / kind), noise_images(1, *shape)[0]
    expected = model.embed(list(array.reshape(meant)))
    for form in (array, torch.tensor(array) / 255):
        np.testing.assert_allclose(model.embed(form), expected, atol=1e-4, strict=True)


def test_a_matrix_that_may_be_one_image_or_many_is_refused(colour):
    with pytest.raises(contraray.InputError, match="one grey image, or 500 flat ones"):
        colour.embed(np.zeros((500, 1024)))


def documents(folder, count, classes=1):
    for n, pair in enumerate(translations(count)):
        write(folder / f"c{n % classes}" / f"{n}.txt", "\n".join(pair.values()).encode())
    return folder


def test_text_files_are_read_in_the_unit_that_training_found(tmp_path):
    few, many = documents(tmp_path / "few", 5), documents(tmp_path / "many", 60)
    whole = pretrain(documents(tmp_path / "classes", 20, 2), "by-file", **SMALL).model_uri
    found, one = embedded(whole, few, tmp_path), few / "c0" / "3.txt"
    expected = contraray.load(whole).embed(one.read_text())
    assert len(found) == 5
    for vectors in ([found["c0/3.txt"]], list(embedded(whole, one, tmp_path).values())):
        np.testing.assert_allclose(vectors, expected, atol=1e-5)
    assert len(embedded(whole, few, tmp_path, settings={"text.unit": "line"})) == 10

    lines = pretrain(few, "by-line", encoder__start_from=whole).model_uri
    assert len(embedded(lines, many, tmp_path)) == 120
    assert len(embedded(lines, tmp_path / "classes", tmp_path)) == 20


@pytest.fixture(scope="module")
def languages(tmp_path_factory):
    rows = pd.DataFrame(translations(200)).set_axis(["english", "french"], axis=1)
    folder = tmp_path_factory.mktemp("languages")
    rows.to_csv(folder / "ef.csv", index=False)
    rows[["french", "english"]].to_csv(folder / "fe.csv", index=False)
    settings = SMALL | {"modality": "pair", "pair.shared": False, "train.max_steps": 60}
    return folder, rows, pretrain(folder / "ef.csv", "languages", **settings)


def test_sides_are_matched_by_name_across_tables(languages):
    folder, rows, _ = languages
    files = [folder / "ef.csv", folder / "fe.csv"]
    assert records_in(files, modality="pair")["left.text"] == 2 * list(rows.english)
    assert prepared(files, modality="pair")[0].data.left_column is None  # Stored runs resume.


def test_a_model_remembers_the_sides_that_it_found(languages):
    first, second = (
        contraray.probe("languages", languages[0] / name, settings={"modality": "pair"}).metrics
        for name in ("ef.csv", "fe.csv")
    )
    assert first["mrr_left_to_right"] == second["mrr_left_to_right"] > 0.5


def test_one_named_side_leaves_the_other_to_its_usual_name():
    rows = pd.DataFrame(translations(9)).assign(context=lambda rows: rows.question + " and more")
    assert records_in(rows, data__right_column="answer")["left.text"] == list(rows.question)


@pytest.mark.parametrize("tower", [None, "left", "right"])
def test_a_query_and_the_data_go_through_opposite_towers(languages, tower):
    model, texts = contraray.load("languages"), languages[1].set_axis(["left", "right"], axis=1)
    asks, answers = ("right", "left") if tower == "right" else ("left", "right")
    query, among = texts[asks][0], list(texts[answers])
    (cosines,), _ = model.side(asks).search([query], model.side(answers).embed(among), 3)
    found = search("languages", query, among, 3, tower=tower)["results"]
    assert [each["similarity"] for each in found] == pytest.approx(cosines, abs=1e-5)
    assert found[0]["text"] == among[0]
    among_the_left = texts[tower or "right"][0]
    assert search("languages", among_the_left, tower=tower)["results"][0]["id"] == "0"


def test_one_side_with_labels_is_probed_as_no_pairs(languages):
    rows = languages[1][["french"]].assign(label=lambda rows: rows.french.str.len() % 2)
    assert "linear_10" in contraray.probe("languages", rows).metrics


def test_a_fine_tuned_model_reads_files_as_its_labelled_ones_were_read(tmp_path):
    for n, row in enumerate(titles(40)):
        write(tmp_path / "known" / row["label"] / f"{n}.txt", f"{row['text']}\nmore".encode())
    write(new := tmp_path / "new" / "a.txt", b"bread\nsoup\n")
    parent = pretrain([row["text"] for row in titles(40)], "of-lines", train__max_steps=2, **SMALL)
    short = {"settings": {"train.max_steps": 2}, "seeds": 1}
    result = contraray.finetune(parent.model_uri, tmp_path / "known", **short)
    assert len(embedded(parent.model_uri, new, tmp_path)) == 2
    assert len(embedded(result.model_uri, new, tmp_path)) == 1


def test_an_empty_string_in_a_list_is_listed_as_skipped():
    found = records_in([row["text"] for row in titles(9)] + ["", None, "last"])
    assert list(found["skipped"]) == ["9", "10"] and found["id"][-1] == "11"


def test_published_pairs_have_the_ids_that_embed_gives_their_images(tmp_path):
    for n, image in enumerate(noise_images(20, 8, 8)):
        write(tmp_path / f"{n}.png", encoded(image))
    rows = pd.DataFrame({"pic": [f"{n}.png" for n in range(20)]})
    rows["words"] = [pair["question"] for pair in translations(20)]
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    result = pretrain(file, "joined", "clip", train__max_steps=2, encoder__options__width=8)
    stored, again = published(result, tmp_path), embedded("joined", file, tmp_path, tower="image")
    assert list(stored) == list(again) == list(rows.pic)
    np.testing.assert_allclose(list(stored.values()), list(again.values()), atol=1e-4)

    rows[["words", "pic"]].set_axis(["a", "b"], axis=1).to_csv(tmp_path / "b.csv", index=False)
    both = records_in([file, tmp_path / "b.csv"], modality="pair")
    assert both["right.text"] == 2 * list(rows.words)
