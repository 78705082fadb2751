"""Few labels, transfer and edge flips, on one core. Name some of its parts to run only those."""

import statistics
import sys

import torch

from contraray.environment import home
from contraray.evaluation.evaluate import evaluate
from contraray.model import saved_encoder
from contraray.workflows.finetune import finetune
from contraray.workflows.probe import probe
from corpora import chinese_titles, saved
from harness import data, fit, record

ONE_CORE = {"cluster.threads": 1, "cluster.device": "cpu"}
SEEDS = 3
TRANSFER = {"train.max_steps": 50, "evaluation.max_train": 10_000}
FLIPS = {"random_edges": 0.05, "adversarial_edges": 0.05}


def pretrained(name, source, settings=None):
    """By the default recipe, once for all the parts."""
    if not saved_encoder(folder := home() / "encoders" / name):
        fit(source, None, ONE_CORE | (settings or {}))[1].save(folder)
    return str(folder)


def summary(name, values):
    return {name: 100 * statistics.fmean(values), f"{name}_sd": 100 * statistics.stdev(values)}


def few_labels(case, model, source, budget, test=None):
    result = finetune(model, source, test=test, budget=budget, seeds=SEEDS, settings=ONE_CORE)
    row = {"case": case, **result.model_dump(include={"labels", "steps", "scratch_steps"})}
    for name, figure in zip(("finetuned", "scratch", "frozen"), result.figures, strict=True):
        row |= summary(name, figure["values"])
    figures = probe(model, source, test, budgets=budget, draws=SEEDS, probes="linear").figures
    return row | summary("raw", figures[-1]["values"])


def finetuning():
    fashion, nci1 = data("fashion-mnist"), data("tudataset/NCI1")
    yield few_labels("Fashion-MNIST", pretrained("fashion", fashion), fashion, "1%")
    titles = pretrained("titles", saved("titles.txt", chinese_titles()), {"data.holdout": 0})
    dev, test = (data(f"thucnews_titles/{name}.txt") for name in ("dev", "test"))
    yield few_labels("THUCNews", titles, dev, "1%", test)
    yield few_labels("NCI1", pretrained("nci1", nci1), nci1, "10%")


def transfer():
    parent = pretrained("fashion", data("fashion-mnist"))
    for start, own in {"Fashion-MNIST": {"encoder.start_from": parent}, "random": {}}.items():
        runs = []
        for seed in range(SEEDS):
            job, model, _ = fit(
                data("mnist"), None, ONE_CORE | TRANSFER | own | {"train.seed": seed}
            )
            runs.append(evaluate(model, job.shards, job.config).metrics)
        row = {"data": "MNIST", "start": start}
        for key in ("knn", "knn_untrained", "linear", "linear_untrained"):
            row |= summary(key, [run[key] for run in runs])
        yield row


def flips():
    for name, source in {"cora": data("planetoid/Cora"), "mutag": data("tudataset/MUTAG")}.items():
        asked = {"probes": "linear", "draws": SEEDS, "perturb": FLIPS}
        for figure in probe(pretrained(name, source), source, **asked).figures:
            row = {"data": name, "encoder": figure["encoder"], "condition": figure["condition"]}
            yield row | {"accuracy": 100 * figure["mean"], "sd": 100 * (figure["deviation"] or 0.0)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    for part in sys.argv[1:] or ["finetuning", "transfer", "flips"]:
        record(f"labels_{part}", globals()[part]())
