"""`embed` in parts and on Ray, and `search` over what it wrote."""

import json

import boto3
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import contraray
from contraray.data.embeddings import vectors_of
from contraray.workflows import embed as workflow
from runs import pretrain
from servers import free_port, s3_server
from support import TINY, command, encoded, start, write

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def models(digits_file):
    return [pretrain(digits_file, "embedder", **TINY, train__seed=s).model_uri for s in (0, 1)]


@pytest.fixture(scope="module")
def folders(digits, tmp_path_factory):
    """Three sources, and so three parts. One file is empty."""
    root = tmp_path_factory.mktemp("scans")
    for number, image in enumerate(digits[0][:90]):
        write(root / "abc"[number // 30] / f"{number:02}.png", encoded(image) * (number != 40))
    return [root / name for name in "abc"]


@pytest.fixture(scope="module")
def whole(models, folders, digits, tmp_path_factory):
    file = tmp_path_factory.mktemp("embedded") / "all.parquet"
    assert contraray.embed(models[0], folders, file)["skipped"] == 1
    expected = contraray.load(models[0]).embed(np.delete(digits[0][:90], 40, 0))
    np.testing.assert_allclose(vectors_of(pq.read_table(file)), expected, atol=1e-4)
    return file


def test_parts_resume_and_are_never_mixed_with_others(models, folders, whole, tmp_path):
    first = contraray.embed(models[0], folders, out := tmp_path / "parts")
    kept = (out / "part-000000.parquet").stat().st_mtime_ns
    (out / "part-000001.parquet").unlink()
    with pytest.raises(contraray.InputError, match="unfinished"):
        command("search", models[0], "a/00.png", "--among", out)
    assert contraray.embed(models[0], folders, out) == first and first["rows"] == 89
    assert (out / "part-000000.parquet").stat().st_mtime_ns == kept
    assert pq.read_table(out).equals(pq.read_table(whole))
    for model, data, place, message in [
        (models[1], folders, out, "another model"),
        (models[0], folders[:2], out, "other data"),
        (models[0], folders, tmp_path, "not empty"),
        (models[0], folders, folders[0], "holds one"),
    ]:
        with pytest.raises(contraray.InputError, match=message):
            contraray.embed(model, data, place)


def test_a_large_input_goes_to_ray_and_keeps_its_values_and_order(
    models, folders, whole, tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr(workflow, "RECORDS_WORTH_RAY", 20)
    assert contraray.embed(models[0], folders, tmp_path / "ray.parquet")["skipped"] == 1
    assert "3 parts on Ray" in capfd.readouterr().err
    on_ray, here = pq.read_table(tmp_path / "ray.parquet"), pq.read_table(whole)
    assert on_ray["id"].equals(here["id"]) and on_ray.schema.metadata == here.schema.metadata
    np.testing.assert_allclose(vectors_of(on_ray), vectors_of(here), atol=1e-5)


def test_a_refused_embedding_leaves_the_earlier_file(models, folders, tmp_path):
    file = write(tmp_path / "out.parquet", b"earlier")
    with pytest.raises(contraray.InputError, match="1 of the 90 records"):
        contraray.embed(models[0], folders, file, settings={"data.max_bad_share": 0})
    assert file.read_bytes() == b"earlier"


def cosines(queries, vectors):
    first, second = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (queries, vectors))
    return first.astype(np.float64) @ second.T


@given(st.integers(1, 40_000), st.integers(1, 300), st.integers(1, 40), st.integers(0, 9))
def test_the_index_is_exact(count, asked, k, seed):
    random = np.random.default_rng(seed)
    vectors = random.normal(size=(count, 4)) * random.uniform(0.1, 10, (count, 1))
    queries = random.normal(size=(asked, 4))
    found, rows = contraray.index(vectors).search(queries, k)
    truth = cosines(queries[-3:], vectors)
    np.testing.assert_allclose(found[-3:], -np.sort(-truth)[:, :k], atol=1e-5)
    np.testing.assert_allclose(found[-3:], np.take_along_axis(truth, rows[-3:], 1), atol=1e-5)
    assert all(len(set(each)) == min(k, count) for each in rows.tolist())


def test_the_index_refuses_what_has_no_answer():
    for vectors, queries, message in [
        ([[1, 2], [np.nan, 1]], [1, 2], "Row 1"),
        ([[1, 2]], [1, 2, 3], "3 wide"),
        ([1, 2], [1, 2], "must be"),
    ]:
        with pytest.raises(contraray.InputError, match=message):
            contraray.index(vectors).search(queries)


def test_search_by_id_and_by_image_over_embeddings_and_over_data(models, folders, whole):
    table = pq.read_table(whole)
    order = np.argsort(-cosines(vectors_of(table)[3:4], vectors_of(table))[0])
    expected = table["id"].take(order[:6]).to_pylist()

    def ids(*words):
        return [each["id"] for each in command("search", models[0], *words, "-k", 5)["results"]]

    assert ids("a/03.png", "--among", whole) == expected[1:]
    assert ids(folders[0] / "03.png", "--among", whole) == expected[:5]
    assert ids("a/03.png", *(word for f in folders for word in ("--among", f))) == expected[1:]
    assert ids(folders[0] / "03.png")[0] == "images:3"
    with pytest.raises(contraray.InputError, match="No record has the id"):
        ids("z.png")
    with pytest.raises(contraray.InputError, match="made by models:/embedder/1"):
        command("search", models[1], "a/03.png", "--among", whole)


def test_a_text_finds_images_through_the_other_tower(files):
    settings = {"encoder.options.width": 8, "train.batch_size": 64}
    pretrain(files["captions"], "finder", "clip", train__max_steps=100, **settings)
    found = command("search", "finder", "the digit seven")["results"]
    assert [each["label"] for each in found] == ["seven"] * 10, json.dumps(found)
    image = pd.read_json(files["captions"], lines=True).image[0]
    assert command("search", "finder", image)["results"][0]["similarity"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["vectors.csv", "vectors.NPY", "cat.png"])
def test_parquet_is_never_written_under_another_formats_name(models, folders, tmp_path, name):
    kept = write(tmp_path / name, b"mine")
    with pytest.raises(contraray.InputError, match=f"{name} would hold Parquet"):
        contraray.embed(models[0], folders, kept)
    assert kept.read_bytes() == b"mine"


def test_parts_go_from_s3_to_s3_and_are_logged(models, folders, whole, tmp_path, monkeypatch):
    with s3_server(free_port()) as address:
        keys = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "test")
        local = {"AWS_ENDPOINT_URL": address, "AWS_EC2_METADATA_DISABLED": "true"}
        for name, value in (keys | local | {"AWS_DEFAULT_REGION": "us-east-1"}).items():
            monkeypatch.setenv(name, value)
        (s3 := boto3.client("s3")).create_bucket(Bucket="bucket")
        for file in folders[0].iterdir():
            s3.upload_file(str(file), "bucket", f"photos/{file.name}")
        words = ["embed", models[0], "s3://bucket/photos", "--output", "s3://bucket/out/", "--log"]
        assert start(*words).wait() == 0
    command("models", "pull", models[0], "--embeddings", "--output", tmp_path / "pulled")
    logged = pq.read_table(tmp_path / "pulled" / "out")
    np.testing.assert_allclose(vectors_of(logged), vectors_of(pq.read_table(whole))[:30], atol=1e-5)


def test_an_index_takes_tensors_and_reversed_rows():
    rows = np.eye(3, dtype=np.float32)
    for vectors in (torch.eye(3, requires_grad=True), torch.eye(3).bfloat16()):
        assert contraray.index(vectors).search(rows[::-1][:1], 1)[1].tolist() == [[2]]
