"""Text as people save it, its tokens, and its views."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contraray.config.text import TextViews
from contraray.errors import InputError
from contraray.modalities.text.tokenisers import tokeniser_for
from contraray.modalities.text.views import MASKED, Synonyms, Words, random_view
from contraray.randomness import derive
from reading import as_csv, records_in
from runs import prepared
from support import write
from texts import titles

pytestmark = pytest.mark.integration

TEXTS = [
    'He said "no", twice; then left',
    "故宫如何修文物？文物医院下月开放",
    "NA",
    "A fourth 😀 line\u2028of text",
]
LABELS = ["007", "7", "007", "7"]
ROWS = list(zip(TEXTS, LABELS, strict=True))
WORDS = tokeniser_for({"dictionary": []})


def read(data, **settings):
    _, shards = prepared(data, data__holdout=0, **settings)
    table = pa.concat_tables(shards.head("train", 10**6)).sort_by("order")
    return table.to_pydict() | {"skipped": shards.skipped()}


def joined(separator):
    return "".join(f"{text}{separator}{label}\n" for text, label in ROWS)


SAVED = {
    "a.csv": as_csv([("Text", "Label"), *ROWS]).encode("utf-8-sig"),
    "b.csv": as_csv([("label", "review_body"), *(r[::-1] for r in ROWS)], delimiter=";").encode(),
    "titled.CSV": as_csv(
        [("My export", ""), ("", ""), ("text", "label"), *ROWS, ("", "")]
    ).encode(),
    "headless.csv": as_csv(ROWS).encode(),
    "quoted.tsv": as_csv([("sentence", "class"), *ROWS], delimiter="\t").encode(),
    "dev.txt": joined("\t").encode(),
    "toutiao_test.txt": joined("_!_").encode(),
    "lines.json": "".join(json.dumps({"sentence": t, "label": y}) + "\n" for t, y in ROWS).encode(),
    "array.json": json.dumps([{"content": t, "y": y} for t, y in ROWS]).encode(),
}


@pytest.mark.parametrize("name", [*SAVED, "a.xlsx", "a.parquet", "frame"])
def test_each_form_gives_the_same_texts_and_labels(name, tmp_path):
    data = frame = pd.DataFrame(ROWS, columns=["text", "label"])
    if name in SAVED:
        data = write(tmp_path / name, SAVED[name])
    elif name != "frame":
        (frame.to_excel if name == "a.xlsx" else frame.to_parquet)(data := tmp_path / name)
    found = read(data)
    assert (found["text"], found["label"], found["skipped"]) == (TEXTS, LABELS, [])


@given(st.lists(st.text("a文 ,;\"\n'|", min_size=1).filter(str.strip), min_size=1, max_size=5))
def test_any_cell_survives_a_csv_file(tmp_path_factory, cells):
    rows = [("id", "text"), *((f"r{n}", cell) for n, cell in enumerate(cells))]
    file = write(tmp_path_factory.mktemp("csv") / "a.csv", as_csv(rows).encode())
    assert list(map(str.split, records_in(file)["text"])) == list(map(str.split, cells))


def test_a_plain_file_is_a_text_a_line_and_several_are_pooled(tmp_path):
    first = write(tmp_path / "dev.txt", "\r\n".join(["text", "", *TEXTS[:2], "a\tb"]).encode())
    second = write(tmp_path / "test.txt", "\n".join(TEXTS[2:]).encode())
    found = read([first, second])
    assert found["text"] == ["text", *TEXTS[:2], "a\tb", *TEXTS[2:]]
    assert found["id"][:2] == ["dev.txt/0", "dev.txt/2"]


def test_a_list_of_strings_is_texts():
    texts = [row["text"] for row in titles(20)]
    assert read(texts)["text"] == texts


def test_folders_of_documents_give_their_classes_and_list_what_cannot_be_read(tmp_path):
    for number in range(8):
        write(tmp_path / "ab"[number % 2] / f"{number}.TXT", f"one\n\ntwo {number}".encode())
    write(tmp_path / "b" / "latin.txt", "café".encode("cp1252"))
    found = read(tmp_path)
    assert found["label"] == [*"aaaabbbb"] and found["text"][0] == "one\n\ntwo 0"
    (bad,) = found["skipped"]
    assert bad["id"] == "b/latin.txt" and "data.encoding" in bad["reason"]


def test_gbk_is_refused_with_the_way_out_and_then_read(tmp_path):
    file = write(tmp_path / "a.txt", TEXTS[1].encode("gbk"))
    with pytest.raises(InputError, match=r"(?s)a.txt can't be read as utf-8.*data.encoding.*gbk"):
        read(file)
    assert read(file, data__encoding="gbk")["text"] == [TEXTS[1]]


def test_two_columns_of_text_must_be_chosen_stacked_or_joined(tmp_path):
    rows = [(1, f"the title of {n}", f"and all about {n}") for n in "ab"]
    file = write(tmp_path / "news.csv", as_csv(rows).encode())
    with pytest.raises(InputError, match=r"no obvious column of text. It has: 1, 2, 3"):
        read(file)
    with pytest.raises(InputError, match=r'no column "text". It has: 1, 2, 3'):
        read(file, data__text_column="text")
    assert read(file, data__text_column="2,3")["id"] == ["0/2", "1/2", "0/3", "1/3"]
    found = read(file, data__text_column="2+3")
    assert found["text"][0] == "the title of a and all about a" and found["label"] == ["1", "1"]


def test_ragged_tab_separated_rows_keep_their_stray_quotes(tmp_path):
    file = write(
        tmp_path / "a.csv", b'1\t"Go away, she said\n2\tFine" he; said\textra\n3\tthe | end\n'
    )
    assert read(file, data__text_column="2")["text"] == [
        '"Go away, she said',
        'Fine" he; said',
        "the | end",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("我用iPhone看NBA比赛！", ["我用", "iphone", "看", "nba", "比赛", "!"]),
        ("Ｆｕｌｌ　width１２ café 😀️", ["full", "width12", "café", "😀"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
    ],
)
def test_mixed_scripts_are_cut_into_words(text, words):
    assert WORDS.words(text) == words


def test_a_user_dictionary_changes_the_cut():
    assert WORDS.words("量子芯片云来了")[0] != "量子芯片云"
    assert (
        tokeniser_for({"dictionary": ["量子芯片云 n"]}).words("量子芯片云来了")[0] == "量子芯片云"
    )


SYNONYMS = Synonyms([["bread", "loaf", "bun"], ["篮球", "足球"]], WORDS)


def words_of(texts):
    _, shards = prepared(titles(30))
    modality = shards.feed()
    return Words.of(modality.collate(pa.concat_tables(modality.pack(texts, None))))


def origins(words):
    return [each.tolist() for each in np.split(words.origin, words.counts.cumsum()[:-1])]


rates = st.sampled_from([0, 0.3, 1])
any_views = st.builds(
    TextViews, crop=st.sampled_from([0.1, 1]), drop_words=rates, mask_words=rates, swap_words=rates,
    split=st.sampled_from(["none", "random", "span"]),
)  # fmt: skip


@given(any_views, st.integers(0, 99), st.integers(0, 1))
def test_a_view_has_a_word_and_depends_on_its_own_key_alone(settings, seed, number):
    texts, keys = (
        ["one", "two words", *(r["text"] for r in titles(4, seed))],
        derive(range(6), seed),
    )
    together = random_view(words_of(texts), keys, number, settings, SYNONYMS, 0)
    alone = random_view(words_of(texts[4:5]), keys[4:5], number, settings, SYNONYMS, 0)
    assert together.counts.min() >= 1 and origins(together)[4] == origins(alone)[0]


@pytest.mark.parametrize("split", ["random", "span"])
def test_the_two_parts_are_disjoint_and_make_the_whole(split):
    words, keys = (
        words_of([" ".join("abcdefghi"[:n]) for n in range(1, 10)] * 9),
        derive(range(81), 0),
    )
    parts = [
        origins(random_view(words, keys, n, TextViews(split=split), SYNONYMS, 0)) for n in (0, 1)
    ]
    for first, second, count in zip(*parts, words.counts, strict=True):
        assert sorted(first + second) == (list(range(count)) if count > 1 else [0, 0])
    is_a_run = [(np.diff(part) == 1).all() for part in parts[0]]
    assert all(is_a_run) == (split == "span")


def test_words_are_dropped_masked_and_swapped_at_their_rates():
    words, keys = (
        words_of(["bread 篮球 and so on to the very last word"] * 500),
        derive(range(500), 0),
    )

    def view(**settings):
        return random_view(words, keys, 0, TextViews(**{"swap_words": 0} | settings), SYNONYMS, 9)

    assert view(drop_words=0.3).counts.mean() == pytest.approx(7, abs=0.2)
    assert view(crop=0.5).counts.mean() == pytest.approx(8, abs=0.2)
    masked = view(mask_words=0.2)
    assert np.mean(masked.origin == MASKED) == pytest.approx(0.2, abs=0.02)
    assert (masked.flat()[0] == 9).sum() == (masked.origin == MASKED).sum()
    swapped = view(swap_words=1)
    starts = {tuple(SYNONYMS.texts[MASKED - 1 - n] for n in each[:2]) for each in origins(swapped)}
    assert starts == {("loaf", "足球"), ("bun", "足球")}
    expected = words_of(["loaf 足球 and so on to the very last word", "bun 足球"]).pieces
    assert set(swapped.flat()[0]) == set(expected)


def test_a_line_with_no_label_does_not_turn_the_others_labels_into_text(tmp_path):
    found = read(write(tmp_path / "a.txt", (joined("\t") * 4 + "no label here").encode()))
    assert found["text"] == [*TEXTS * 4, "no label here"] and found["label"] == [*LABELS * 4, None]
