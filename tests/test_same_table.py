"""One table in the forms that users hold it in: each gives the same result, or says why not."""

import numpy as np
import pandas as pd
import pytest

import contraray
from contraray import InputError
from contraray.workflows.configure import configure
from contraray.workflows.prepare import preview
from contraray.workflows.rerank import patterns
from reading import records_in
from runs import pretrain
from support import encoded, noise_images, write

pytestmark = pytest.mark.integration

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"id": range(1, 121), "label": [0, 1, 2] * 40})
ROWS = ROWS.assign(mass=9 * ROWS.label + RANDOM.normal(size=120), charge=RANDOM.normal(size=120))
ROWS = ROWS.assign(wet=RANDOM.random(120) < 0.5)
FEATURES = ["mass", "charge", "wet"]


@pytest.fixture(scope="module")
def model():
    return contraray.load(pretrain(ROWS, "same-table", train__max_steps=3).model_uri)


def embedded(model, data, folder, settings=()):
    contraray.embed(model, data, file := folder / "out.parquet", settings=settings)
    return pd.read_parquet(file)


def saved(rows, file):
    rows.to_csv(file, index=False)
    return file


def test_an_index_of_ids_stays_with_its_rows_and_is_no_feature(tmp_path):
    rows = ROWS.drop(columns="id").set_index(pd.RangeIndex(1, 121, name="id"))[::-2]
    rows.to_parquet(file := tmp_path / "a.parquet", row_group_size=7)
    for data in (rows, file):
        assert records_in(data)["id"] == [str(n) for n in rows.index]
    assert records_in(rows.rename_axis("day"))["values"] == records_in(rows)["values"]


def test_rows_with_names_are_read_by_name(model, tmp_path):
    expected, turned = model.embed(ROWS[FEATURES].to_numpy(float)), ROWS[FEATURES[::-1]]
    for rows in (
        turned.to_dict("records"),
        list(turned.itertuples()),
        [row for _, row in turned.iterrows()],
    ):
        np.testing.assert_allclose(model.embed(rows), expected, atol=1e-5)
    np.testing.assert_allclose(model.embed(turned.iloc[3]), expected[3:4], atol=1e-5)
    for data, settings in [
        (turned.to_dict("records"), {}),
        (saved(turned, tmp_path / "a.csv"), {}),
        (ROWS, {"data.feature_columns": FEATURES[::-1]}),
    ]:
        found = embedded(model, data, tmp_path, settings).embedding
        np.testing.assert_allclose(np.stack(found), expected, atol=1e-5)


def test_no_row_is_lost_from_an_iterator_or_among_named_ones(model, tmp_path):
    assert len(embedded(model, iter(ROWS[FEATURES].to_numpy(float)), tmp_path)) == len(ROWS)
    first, second = ROWS[FEATURES][:2].to_dict("records")
    with pytest.raises(InputError, match="Item 1"):
        model.embed([first, None, second])


def test_columns_of_other_names_stand_in_only_when_asked(model, tmp_path):
    others = ROWS[FEATURES].set_axis(names := ["age", "income", "kids"], axis=1)
    for use in (model.embed, lambda rows: embedded(model, rows, tmp_path)):
        with pytest.raises(InputError, match=r"age, income, kids.*trained on mass, charge, wet"):
            use(others)
    assert len(embedded(model, others, tmp_path, {"data.feature_columns": names})) == 120


def test_the_first_row_does_not_decide_the_columns():
    rows = [{"text": "one"}, {"text": "two", "label": "b"}]
    assert records_in(rows)["label"] == [None, "b"]


def test_y_between_x_and_z_is_a_coordinate():
    assert records_in(pd.DataFrame({"x": [1, 4], "y": [2, 5], "z": [3, 6]}))["values"][0] == [
        1,
        2,
        3,
    ]


def test_a_test_table_follows_datas_columns_for_a_model_that_has_no_names():
    uri = pretrain(ROWS[FEATURES].to_numpy(float), "nameless", train__max_steps=3).model_uri
    found, expected = (contraray.probe(uri, ROWS, test=each) for each in (ROWS.iloc[:, ::-1], ROWS))
    assert found.metrics == expected.metrics


def test_a_class_is_the_same_with_a_decimal_point(model, tmp_path):
    floats = saved(ROWS.astype({"label": float}), tmp_path / "floats.csv")
    found, expected = (contraray.probe(model, ROWS, test=each) for each in (floats, ROWS))
    assert found.metrics == expected.metrics and found.metrics["linear"] > 0.9


@pytest.mark.parametrize("use", [contraray.probe, contraray.finetune])
def test_a_test_that_cant_be_scored_is_refused(model, use):
    with pytest.raises(InputError, match="--test has no labels"):
        use(model, ROWS, test=ROWS.drop(columns="label"))
    with pytest.raises(InputError, match="No class of --test is in DATA"):
        use(model, ROWS, test=ROWS.assign(label=[*"abc"] * 40))


def test_notes_tell_of_new_classes_and_of_a_label_that_is_a_feature(model):
    notes = contraray.probe(model, ROWS[ROWS.label < 2], test=ROWS).notes
    assert '40 test record(s) have a class that DATA lacks, such as "2".' in notes
    notes = contraray.probe(model, ROWS, settings={"data.label_column": "wet"}).notes
    assert 'The label "wet" is a feature too, so the scores mean little.' in notes


def test_stored_embeddings_whose_ids_collide_take_no_label_file(model, tmp_path):
    files = [tmp_path / "train.parquet", tmp_path / "test.parquet"]
    for file in files:
        contraray.embed(model, ROWS[FEATURES], file)
    labels = saved(ROWS[["id", "label"]], tmp_path / "labels.csv")
    with pytest.raises(InputError, match="is an id in both"):
        contraray.probe(files[0], test=files[1], labels=labels)


def test_an_input_is_not_overwritten_through_a_link(model, tmp_path):
    ROWS.to_parquet(file := tmp_path / "rows.parquet")
    (link := tmp_path / "link").symlink_to(tmp_path)
    for data, output in [(link / file.name, file), (file, link / file.name)]:
        with pytest.raises(InputError, match="is one of the inputs"):
            contraray.embed(model, data, output)
        with pytest.raises(InputError, match="is one of the inputs"):
            patterns([data], output, 1)
    with pytest.raises(InputError, match=r"end its name in \.png"):
        preview(file, configure(file, None, {}), file, 3)
    assert pd.read_parquet(file).equals(ROWS)
    picture = write(tmp_path / "photos" / "a.png", encoded(noise_images(1, 8, 8)[0]))
    with pytest.raises(InputError, match="is one of the inputs"):
        preview(picture.parent, configure(picture, None, {}), link / "photos" / "a.png", 1)
