"""Texts whose topics can be learned, and a small transformer on disk."""

import numpy as np

TOPICS = {
    "体育": "篮球 足球 比赛 冠军 教练 球员 联赛 进球 决赛 奥运 运动员 裁判",
    "财经": "股票 基金 银行 利率 投资 市场 债券 期货 上涨 财报 货币 贷款",
    "food": "bread cheese butter onion garlic pepper tomato noodle salad soup apple honey",
}


def titles(count, seed=0):
    """Four words of a topic among three that any topic has."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        label, words = list(TOPICS.items())[number % 3]
        common = [f"w{n}" for n in random.integers(60, size=3)]
        chosen = random.permutation([*random.choice(words.split(), 4, replace=False), *common])
        rows.append({"text": " ".join(chosen), "label": label})
    return rows


def translations(count, seed=0):
    """Five foods, and the same five under other names."""
    random, foods = np.random.default_rng(seed), TOPICS["food"].split()
    others = TOPICS["体育"].split()
    picks = [np.sort(random.choice(12, 5, replace=False)) for _ in range(count)]
    return [
        {"question": " ".join(foods[n] for n in p), "answer": "，".join(others[n] for n in p)}
        for p in picks
    ]


def tiny_transformer(folder, kind="bert", dropout=0.1):
    import torch
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "w", *(f"##{n}" for n in range(10))]
    words += [
        *TOPICS["food"].split(),
        *dict.fromkeys((TOPICS["体育"] + TOPICS["财经"]).replace(" ", "")),
    ]
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "max_position_embeddings": 66, "pad_token_id": 0}
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(words), **sizes, **rates)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)
