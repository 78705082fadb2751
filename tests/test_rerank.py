"""Re-ranking as users reach it: tables, encoders, commands, files and the registry."""

import errno
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from PIL import Image

import contraray
from contraray import InputError, Reranker
from contraray.row_files import write_rows
from support import command, start, write
from texts import tiny_transformer

pytestmark = pytest.mark.integration

STORED = Path(__file__).with_name("stored")
FOODS = {"bread": [1, 0, 0], "cheese": [0, 2, 0], "soup": [0, 0, 1], "apple": [1, 1, 1]}
PATTERNS = [["bread", "cheese"], ["soup", "bread"], ["apple"], ["cheese", "soup", "apple"]]
TABLE = {"id": [*"abcd"], "pattern": PATTERNS, "confidence": [0.9, 0.25, 0.5, 0.1]}
CLEAN = "id,pattern,confidence\na,bread|cheese,0.9\nb,soup|bread,0.25\nc,apple,0.5\n"
CLEAN += "d,cheese|soup|apple,0.1\n"
CONTRASTIVE = {"rerank.scorer": "contrastive"}


def reranker(table=TABLE, intent="soup", **options):
    return Reranker(table, intent, vectors=FOODS, **{"settings": CONTRASTIVE} | options)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def column(ranking, name):
    return [row[name] for row in sorted(ranking.rows, key=lambda row: row["id"])]


def crowd(count=60):
    random = np.random.default_rng(0)
    ids, vectors = [f"i{n}" for n in range(count)], list(random.normal(size=(count, 8)))
    return pd.DataFrame({"id": ids, "embedding": vectors, "score": random.uniform(3, 9, count)})


def test_a_pattern_is_the_mean_of_its_categories_and_a_score_the_sum_of_its_parts():
    ranking = reranker(intent=[0, 0, 5]).rank()
    means = unit(np.array([np.mean([FOODS[name] for name in each], 0) for each in PATTERNS]))
    assert column(ranking, "similarity") == pytest.approx(means[:, 2])
    assert column(ranking, "confidence") == TABLE["confidence"] and ranking.ids == [*"bcda"]
    for row in ranking.rows:
        assert row["score"] == pytest.approx(0.7 * row["preference"] + 0.3 * row["confidence"])
    assert ranking.scorer == "baseline" and "a like and a dislike" in ranking.notes[0]
    silent = reranker(intent=None).rank()
    assert silent.ids == [*"acbd"] and "confidence alone" in silent.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("0.", "0,").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("|", ", ").replace("0.25", "25%"),
        "\ufeffMined in May,,\n,,\n" + CLEAN.replace("id,pattern,c", "ID,Pattern,C") + ",,\n",
        CLEAN.replace("confidence", "Participation Index").replace("id,", "pattern_id,"),
        pd.DataFrame(TABLE).to_csv(),
        pd.DataFrame(TABLE | {"pattern": map(json.dumps, PATTERNS)}).to_csv(index=False),
    ],
)
def test_a_table_as_people_save_it_ranks_as_a_clean_one(text, tmp_path):
    assert reranker(write(tmp_path / "mined.csv", text.encode())).rank() == reranker().rank()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"id": [*"abca"]}, {}, 'row 4: "id" is "a", as in an earlier row'),
        ({"confidence": ["1", "high", "1", "1"]}, {}, 'row 2: "confidence" is "high"'),
        ({"confidence": ["1", "2", "1,200", "1"]}, {}, "may mark decimals or thousands"),
        ({"confidence": [1, 1, None, 1]}, {}, 'row 3: "confidence" is empty'),
        ({"pattern": [["bread"], ["tea"], [], []]}, {}, 'nor for the feature "tea"'),
        ({}, {"intent": [1, 2]}, "intent has 2 numbers, and each candidate 3"),
        ({}, {"intent": "[0, 0, 0]"}, "points nowhere"),
        ({}, {"intent": "something warm"}, "pass the --encoder"),
        ({}, {"settings": ["alpha=1"]}, 'Did you mean "rerank.alpha"'),
        ({}, {"settings": ["rerank.alpha=2"]}, "rerank.alpha can't be 2"),
        ({}, {"settings": ["data.confidence_column=p"]}, 'has no column "p"'),
        ({}, {"others": {"user": [1], "item": ["z"], "rating": [5]}}, "rates none of the"),
        ({}, {"others": {"user": [1], "item": ["a"], "rating": [9]}}, "data.like_from"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, options, message):
    with pytest.raises(InputError, match=message):
        reranker(TABLE | changes, **options)


def test_feedback_by_id_name_or_table_is_the_same_and_can_be_taken_back():
    told = reranker().feedback(["a", "c"], "b").rank()
    assert told.scorer == "contrastive" and told.notes == []
    assert column(told, "feedback") == ["like", "dislike", "like", None]
    assert reranker().feedback(["APPLE", ["cheese", "bread"]], "Bread + Soup").rank() == told
    for ratings in ([4, 3, 5, 3.5], [1, -1, 1, 0], [1, 0, 1, None], ["Like", "no", "TRUE", ""]):
        assert reranker().feedback(table={"id": [*"abcd"], "rating": ratings}).rank() == told
    again = reranker().feedback(["a", "c"], "b")
    assert again.feedback("d", "a").rank() != told == again.undo().rank()
    for liked, disliked, message in [
        (["d", "aple"], [], 'Did you mean "apple"'),
        ("a", "bread+cheese", "both liked and disliked"),
        ([], [], "needs a like or a dislike"),
    ]:
        with pytest.raises(InputError, match=message):
            again.feedback(liked, disliked)
    assert again.rank() == told and again.rank(unjudged=True).ids == ["d"]


@pytest.mark.parametrize("pooling", [None, "mean", "cls"])
def test_a_hugging_face_encoder_embeds_texts_and_features_by_its_own_pooling(tmp_path, pooling):
    from sentence_transformers.sentence_transformer.modules import Pooling
    from transformers import AutoModel, AutoTokenizer

    folder = tiny_transformer(tmp_path / "bert")
    if pooling:
        (place := Path(folder, "1_Pooling")).mkdir()
        Pooling(8, pooling).save(str(place))
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def mean(*texts):
        states = [model(**tokenizer(text, return_tensors="pt"))[0][0] for text in texts]
        states = [each[:1] if pooling == "cls" else each for each in states]
        return unit(np.mean([each.mean(0).numpy(force=True) for each in states], 0))

    ranking = Reranker(TABLE | {"title": ["salad honey", *[None] * 3]}, "soup", encoder=folder)
    items = [mean("salad honey"), *(mean(*each) for each in PATTERNS[1:])]
    assert column(ranking.rank(), "similarity") == pytest.approx(items @ mean("soup"), abs=1e-5)


def test_our_own_encoders_and_their_stored_embeddings_rank_alike(tmp_path):
    encoder, file = STORED / "0.2" / "text", tmp_path / "foods.parquet"
    names = write(
        tmp_path / "foods.csv", "\n".join(["id,text", *(f"{f},{f}" for f in FOODS)]).encode()
    )
    command("embed", encoder, names, "--output", file)
    direct = Reranker(TABLE, "noodle soup", encoder=encoder).rank()
    stored = Reranker(TABLE, "noodle soup", encoder=encoder, vectors=file).rank()
    assert column(stored, "score") == pytest.approx(column(direct, "score"), abs=1e-5)

    encoder, paths = STORED / "0.1" / "grey", [tmp_path / f"{n}.png" for n in range(3)]
    for pixels, path in zip(np.load(encoder / "expected.npz")["images"], paths, strict=False):
        Image.fromarray(pixels.squeeze()).save(path)
    pd.DataFrame({"photoId": [*"xyz"], "image": paths}).to_csv(tmp_path / "photos.csv")
    vectors = unit(contraray.load(encoder).embed(paths))
    ranking = Reranker(tmp_path / "photos.csv", paths[1], encoder=encoder).rank()
    assert column(ranking, "similarity") == pytest.approx(vectors @ vectors[1], abs=1e-5)


def test_of_two_towers_one_embeds_the_intent_and_the_other_the_candidates():
    texts, model = ["篮球，足球", "比赛", "教练，冠军"], contraray.load(STORED / "0.2" / "pair")
    items, wish = model.side("right").embed(texts), model.side("left").embed(["bread soup"])[0]
    ranking = Reranker({"text": texts}, "bread soup", encoder=STORED / "0.2" / "pair").rank()
    assert column(ranking, "similarity") == pytest.approx(unit(items) @ unit(wish), abs=1e-5)


def test_from_places_to_a_ranking_by_commands(tmp_path):
    places = "Category,x,y\n=cafe,0,0\npark,3,4\n=CAFE ,50,0\nbank,53,0\npark,90,0\npark,91,0\n"
    file, mined = write(tmp_path / "places.csv", places.encode()), tmp_path / "patterns.csv"
    command("rerank", "patterns", file, "--distance", 5, "--output", mined)
    np.save(vectors := tmp_path / "vectors.npy", np.eye(2))
    begin = "rerank", "start", mined, "--name", "town", "--vectors", vectors, "--intent", "park"
    first = command(*begin)
    found = [(row["features"], row["confidence"]) for row in first["rows"]]
    assert found == [(["=cafe", "park"], 1 / 3), (["=cafe", "bank"], 0.5)]
    told = command("rerank", "feedback", "town", "--like", 1, "--dislike", "park+=cafe")
    assert told["round"] == 1 and told == command("rerank", "show", "town")
    with pytest.raises(InputError, match="exists, with its feedback"):
        command(*begin)
    listed = {each["name"]: each for each in command("rerank", "list")["rerankers"]}
    assert listed["town"]["rounds"] == [{"liked": ["1"], "disliked": ["2"]}]
    weighted = "--set", "rerank.scorer=weighted", "--output", tmp_path / "ranked.csv"
    text = command("rerank", "show", "town", *weighted, as_json=False)
    assert "weight" in text and "(disliked)" in text
    assert sorted(pd.read_csv(tmp_path / "ranked.csv").feedback) == ["dislike", "like"]
    assert command("rerank", "undo", "town") == first
    with pytest.raises(InputError, match='Did you mean "town"'):
        command("rerank", "feedback", "twon", "--like", 1)


def test_an_id_is_never_a_formula_in_a_written_ranking(tmp_path):
    reranker(TABLE | {"id": ["=1+1", *"bcd"]}).save(file := tmp_path / "r.safetensors")
    command("rerank", "show", file, "--top", 1, "--output", tmp_path / "ranked.csv")
    assert sorted(pd.read_csv(tmp_path / "ranked.csv").id) == ["'=1+1", *"bcd"]


def test_commands_at_once_lose_no_round_and_import_nothing_heavy(tmp_path):
    held = Reranker(crowd(), "i9", settings=CONTRASTIVE).save(file := tmp_path / "r.safetensors")
    rounds = [("--like", f"i{n}", "--dislike", f"i{n + 10}") for n in range(3)]
    env = {"PYTHONPROFILEIMPORTTIME": "1", "OMP_NUM_THREADS": "2"}
    for process in [start("rerank", "feedback", file, *each, env=env) for each in rounds]:
        imports = {line.rpartition("|")[2].strip() for line in process.communicate()[1].split("\n")}
        assert process.returncode == 0 and "numpy" in imports
        assert not imports & {"torch", "mlflow", "ray", "scipy", "pandas"}
    assert len(held.feedback("i20").undo().rounds) == 3
    alone = Reranker(crowd(), "i9", settings=CONTRASTIVE)
    for each in held.rounds:
        alone.feedback(**each)
    assert Reranker.load(file).rank() == alone.rank()


def test_a_failed_write_loses_nothing(tmp_path, monkeypatch):
    held = reranker().save(file := tmp_path / "r.safetensors").feedback("a", "b")
    before = held.rank()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="disk is full"):
        held.feedback("c")
    assert held.rank() == Reranker.load(file).rank() == before


def test_a_stored_reranker_gives_the_ranking_that_it_gave(tmp_path):
    file = STORED / "0.3" / "reranker" / "reranker.safetensors"
    expected = json.loads(file.with_name("expected.json").read_text())
    opened = Reranker.load(file).save(tmp_path / "copy.safetensors")
    assert column(opened.rank(), "score") == pytest.approx(expected["now"], abs=1e-5)
    assert column(opened.feedback("d").rank(), "score") == pytest.approx(expected["next"], abs=1e-4)
    later = safetensors.numpy.load_file(file) | {"format": np.array([99])}
    for content, message in [(safetensors.numpy.save(later), "format 99"), (b"?", "not a saved")]:
        with pytest.raises(InputError, match=message):
            Reranker.load(write(tmp_path / "other.safetensors", content))


SERVED = """
import json, sys
sys.modules |= dict.fromkeys(["contraray", "ray", "torch", "duckdb"])
import mlflow.pyfunc
from mlflow.pyfunc import scoring_server
from starlette.testclient import TestClient
client = TestClient(scoring_server.init(mlflow.pyfunc.load_model(sys.argv[1])))
print(json.dumps([client.post("/invocations", json=each).json() for each in json.load(sys.stdin)]))
"""


def test_a_registered_reranker_comes_back_by_name_and_serves_without_contraray(tmp_path):
    table = crowd()
    held = Reranker(table, "i9", settings=CONTRASTIVE).feedback(["i1", "i2"], "i3").save("taste")
    assert command("rerank", "register", "taste", "--name", "kept") == {
        "model_uri": "models:/kept/1"
    }
    assert held.register("kept") == "models:/kept/1"
    assert command("models", "show", "kept")["kind"] == "reranker"
    assert (
        Reranker.load("kept").feedback("i4").rank() != held.rank() == Reranker.load("kept").rank()
    )
    command("rerank", "copy", "kept/1", "--name", "taste-2")
    assert Reranker.load("taste-2").feedback("i4").rank() == held.feedback("i4").rank()
    folder = command("models", "pull", "kept", "--output", tmp_path / "pulled")["output"]
    ids = ["i5", "i6", "i7"]
    expected = [row for row in Reranker.load(folder).rank().rows if row["id"] in ids]
    new = table[5:8].assign(embedding=table.embedding.map(list)).to_dict("records")
    requests = [{"inputs": ids}, {"dataframe_records": [{"id": i} for i in ids]}]
    requests += [{"inputs": new}, {"dataframe_records": new}]
    answers = subprocess.check_output(
        [sys.executable, "-c", SERVED, folder], input=json.dumps(requests), text=True
    )
    for answer in json.loads(answers):
        found = {row["id"]: row["score"] for row in answer["predictions"]}
        assert found == pytest.approx({row["id"]: row["score"] for row in expected}, abs=1e-6)
        assert list(found) == [row["id"] for row in expected]


def test_a_scale_of_ratings_is_kept_for_later_rounds(tmp_path):
    scale = {"data.like_from": 8, "data.dislike_to": 5}
    reranker(settings=scale).save(file := tmp_path / "a.safetensors")
    table = {"id": [*"abc"], "rating": ["5", "4", "-"]}
    assert Reranker.load(file).feedback(table=table).rounds[-1] == {
        "liked": [],
        "disliked": [*"ab"],
    }
    Reranker.load(file).feedback("d", settings={"data.like_from": 5})
    assert Reranker.load(file).feedback(table=table).rounds[-1] == {
        "liked": ["a"],
        "disliked": ["b"],
    }


def test_a_round_of_ones_is_read_by_its_columns_name():
    for name, verdict in {"stars": "disliked", "liked": "liked"}.items():
        assert reranker().feedback(table={"id": ["a"], name: [1]}).rounds[0][verdict] == ["a"]
    with pytest.raises(InputError, match="a like or one star"):
        reranker().feedback(table={"id": ["a"], "rating": [1]})


def test_later_tables_are_read_by_the_candidates_columns():
    films = {"movieId": [1, 2, 3], "quality": [0.1, 0.2, 0.9], "embedding": np.eye(3).tolist()}
    held = Reranker(films, settings={"data.confidence_column": "quality"})
    assert column(held.rank_these(films), "confidence") == films["quality"]
    held.feedback(table={"id": [1, 2], "movieId": [3, 1], "rating": [5, 2]})
    assert held.rounds == [{"liked": ["3"], "disliked": ["1"]}]


def test_a_marked_ranking_comes_back_with_ids_that_look_like_formulas(tmp_path):
    held = reranker(TABLE | {"id": ["-x", "@y", "'z", "d"]})
    write_rows(file := tmp_path / "a.csv", [row | {"liked": "yes"} for row in held.rank().rows])
    assert held.feedback(table=file).rounds[0]["liked"] == ["-x", "@y", "'z", "d"]


def test_vectors_that_fit_both_ids_and_features_are_refused():
    with pytest.raises(InputError, match="fit both"):
        Reranker({"id": [1, 2], "pattern": ["3|4", "4|0"]}, vectors=dict(enumerate(np.eye(5))))


def test_encoders_and_rerankers_never_share_a_name():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=[*"abc"])
    rows["label"] = ["x", "y"] * 30
    quick = {"settings": {"train.max_steps": 2}, "in_process": True}
    reranker().register("ranks")
    contraray.pretrain(rows, name="encodes", **quick)
    with pytest.raises(InputError, match="an encoder's name"):
        reranker().register("encodes")
    for train in (
        partial(contraray.pretrain, settings={"train.max_steps": 10**7}, in_process=True),
        partial(contraray.tune, **quick),
        partial(contraray.finetune, "encodes"),
    ):
        with pytest.raises(InputError, match="a re-ranker's name"):
            train(rows, name="ranks")
    assert Reranker.load("ranks").rank() == reranker().rank()


def test_an_experiment_shows_feedback_helping_and_repeats_exactly(tmp_path):
    table, random = crowd(), np.random.default_rng(1)
    table.to_parquet(items := tmp_path / "items.parquet")
    stars = np.where(random.normal(size=(12, 8)) @ np.stack(table.embedding).T > 0, 5, 2)
    rows = [(f"u{user}", f"i{item}", stars[user, item]) for user, item in np.ndindex(stars.shape)]
    ratings = pd.DataFrame(rows, columns=["userId", "filmId", "rating"])
    for name, part in {"own": ratings[:360], "rest": ratings[360:], "all": ratings}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)

    def run(others, *more):
        flags = "--set", "experiment.rounds=4", "--set", "rerank.shared_steps=5", *more
        flags += "--others", tmp_path / f"{others}.csv", "--output", tmp_path / others
        return command("rerank", "experiment", items, tmp_path / "own.csv", *flags)["curves"]

    curves = run("rest")
    assert run("all") == curves, "a replayed user's ratings must not train the shared network"
    ndcg = pd.DataFrame(curves).query("among == 'rated'").set_index(["scorer", "round"]).ndcg
    assert ndcg["confidence"].nunique() == 1 and list(ndcg["baseline"].index) == [0, 1, 2, 3, 4]
    for scorer in ("baseline", "weighted", "contrastive", "shared"):
        assert ndcg[scorer, 0] == ndcg["baseline", 0] < ndcg[scorer, 4] - 0.1
    assert len(pd.read_csv(tmp_path / "all" / "curves.csv")) == len(curves) == 50
    assert Image.open(tmp_path / "all" / "curves.png").width == 1100
    write(tmp_path / "wishes.csv", b"user,intent\nu0,i3\n")
    with pytest.raises(InputError, match='no intent for the user "u1"'):
        run("rest", "--intents", tmp_path / "wishes.csv")
