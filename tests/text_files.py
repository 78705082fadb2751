"""Files of texts, vectors and pairs, and what their tests share."""

import mlflow
import numpy as np
import pandas as pd

from contraray.environment import tracking_uri
from graphs import molecules, write_lines
from support import encoded, write
from texts import tiny_transformer, titles, translations

SMALL = {"encoder.options.width": 32, "train.batch_size": 64}


def waves(count):
    """Sequences of one mean and deviation, whose classes differ only in their period."""
    random, classes = np.random.default_rng(0), np.arange(count) % 2
    angles = np.arange(24) * (0.4 + 0.5 * classes[:, None]) + random.uniform(0, 7, (count, 1))
    values = np.sin(angles)[..., None] + random.normal(0, 0.2, (count, 24, 2))
    return [
        {"x": v[: 24 - n % 5].tolist(), "label": c}
        for n, (v, c) in enumerate(zip(values, classes.tolist(), strict=True))
    ]


def write_files(root, digits):
    pairs = translations(400)
    triplets = [
        p | {"negative": pairs[n - 1]["answer"] if n % 3 else ""} for n, p in enumerate(pairs)
    ]
    names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    captions = [
        {
            "image": str(write(root / "digits" / names[y] / f"{n}.png", encoded(x))),
            "caption": f"the digit {names[y]}",
            "label": names[y],
        }
        for n, (x, y) in enumerate(zip(*(each[:500] for each in digits), strict=True))
    ]
    rows = (
        pd.DataFrame(digits[0][:600].reshape(-1, 64)).add_prefix("p").assign(label=digits[1][:600])
    )
    rows.to_csv(root / "rows.csv")
    graphs = [{"left": g, "right": [n % 2, len(g["x"]) / 9]} for n, g in enumerate(molecules(80))]
    lines = {"text": titles(600), "pairs": pairs, "triplets": triplets, "captions": captions}
    lines |= {"waves": waves(300), "graphs": graphs}
    found = {name: write_lines(root / f"{name}.jsonl", each) for name, each in lines.items()}
    return found | {"vector": root / "rows.csv", "bert": tiny_transformer(root / "bert", dropout=0)}


def pyfunc_of(result):
    mlflow.set_tracking_uri(tracking_uri())
    return mlflow.pyfunc.load_model(result.model_uri)
