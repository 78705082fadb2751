"""Whether the label-free score ranks trials as the validation probe does.

Twelve random trials from each modality's default space, each trained to its end, on one core.
"""

import torch
from optuna import create_study
from optuna.samplers import RandomSampler
from scipy.stats import spearmanr

from contraray.config.loading import override
from contraray.evaluation.validation import validation_score
from contraray.search.space import Space
from harness import data, fit, job_for, record

TRIALS = 12
CASES = {
    "planetoid/Cora": {},
    "fashion-mnist": {"train.max_steps": 100, "encoder.options.width": 16},
    "thucnews_titles/dev.txt": {"train.max_steps": 150, "encoder.options.width": 128},
}


def rows():
    for name, settings in CASES.items():
        settings = settings | {"cluster.threads": 1}
        space, study = (
            Space(job_for(data(name), None, settings).config),
            create_study(sampler=RandomSampler(0)),
        )
        scores = []
        for _ in range(TRIALS):
            drawn = space.settings(study.ask(space.distributions).params)
            job, model, _ = fit(data(name), None, settings | drawn)
            configs = job.config, override(job.config, {"search.score": "label-free"})
            scores.append([validation_score(model, job.shards, each)[1] for each in configs])
        probes, free = zip(*scores, strict=True)
        chosen = probes[free.index(max(free))]
        found = {"spearman": float(spearmanr(probes, free).statistic), "chosen": chosen}
        yield {"data": name, **found, "best": max(probes), "worst": min(probes)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    record("search_score", rows())
