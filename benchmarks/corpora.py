"""The text benchmarks' data, in files that hold nothing but what training may see."""

import csv
import json

import pandas as pd

from contraray.environment import home
from harness import data


def saved(name, rows):
    """A list of strings as .txt, or a table as Parquet."""
    file = home() / "corpora" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        rows.to_parquet(file) if name.endswith(".parquet") else file.write_text("\n".join(rows))
    return file


def lines(name):
    return data(name).read_text("utf-8").rstrip("\n").split("\n")


def chinese_titles():
    """The distinct titles of THUCNews dev, Toutiao and TNEWS."""
    titles = [line.split("\t")[0] for line in lines("thucnews_titles/dev.txt")]
    titles += [line.split("_!_")[0] for line in lines("toutiao/toutiao_test.txt")]
    titles += [json.loads(line)["sentence"] for line in lines("tnews_fewclue/unlabeled.json")]
    return list(dict.fromkeys(titles))


def sts(language, split):
    if language == "zh":
        return pd.read_csv(data(f"stsb_zh/stsb-zh-{split}.csv"), names=["a", "b", "score"])
    rows = csv.reader(lines(f"stsb_en/sts-{split}.csv"), delimiter="\t", quoting=csv.QUOTE_NONE)
    return pd.DataFrame(
        [(row[5], row[6], float(row[4])) for row in rows], columns=["a", "b", "score"]
    )


def sts_sentences(language):
    pairs = sts(language, "train")
    return list(dict.fromkeys([*pairs.a, *pairs.b]))
