"""Train each modality for a few steps with the installed package, and embed with the result.

It needs only contraray's own dependencies, and writes to the working directory.
"""

import json
import subprocess
import sys
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import contraray


def write_data_sets():
    """Write one small data set for each modality. Returns the paths by modality."""
    generator, digits = np.random.default_rng(0), load_digits()
    np.savez("images.npz", images=digits.images[:300] / 16, labels=digits.target[:300])
    np.save("vectors.npy", digits.data[:300])
    words = ["red", "green", "blue", "fish", "bread", "tea", "篮球", "比赛", "股票", "市场"]
    texts = [" ".join(generator.choice(words, 6)) for _ in range(200)]
    Path("texts.txt").write_text("\n".join(texts), "utf-8")
    pd.DataFrame({"question": texts, "answer": texts[::-1]}).to_csv("pairs.csv", index=False)
    edges = generator.integers(0, 100, (400, 2))
    pd.DataFrame(edges, columns=["source", "target"]).to_csv("edges.csv", index=False)
    graphs = [{"edge_index": generator.integers(0, 8, (2, 12)).tolist()} for _ in range(60)]
    pd.DataFrame(graphs).assign(num_nodes=8).to_json("graphs.jsonl", orient="records", lines=True)
    return {
        "image": "images.npz",
        "vector": "vectors.npy",
        "text": "texts.txt",
        "pair": "pairs.csv",
        "node": "edges.csv",
        "graph": "graphs.jsonl",
    }


def main():
    assert Path(contraray.__file__).is_relative_to(sys.prefix), contraray.__file__
    assert resources.files(contraray).joinpath("py.typed").is_file()
    for modality, path in write_data_sets().items():
        settings = {"modality": modality, "train.max_steps": 5}
        result = contraray.pretrain(path, settings=settings, name=modality, in_process=True)
        column = {"data.text_column": "question"} if modality == "pair" else {}
        contraray.embed(result.model_uri, path, f"{modality}.parquet", settings=column)
        embeddings = np.stack(pd.read_parquet(f"{modality}.parquet")["embedding"])
        assert result.steps == 5 and np.isfinite(embeddings).all() and embeddings.std(0).any()
        print(f"{modality}: {result.model_uri}, embeddings {embeddings.shape}", flush=True)

    # The console script, a packaged recipe, and Ray.
    command = [Path(sys.executable).with_name("contraray"), "pretrain", "graphs.jsonl", "--json"]
    command += ["--recipe", "graphcl", "--set", "train.max_steps=5"]
    assert json.loads(subprocess.check_output(command))["model_uri"] == "models:/graphs/1"


if __name__ == "__main__":
    main()
