"""A transformer as a sentence-transformers folder."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.utils import fuse_linear_bn_eval

from contraray.errors import InputError
from contraray.modalities.text.modality import TextModality
from contraray.modalities.text.tokenisers import transformers_module
from contraray.modalities.text.transformer import Transformer
from contraray.networks.onnx_files import check_agreement
from contraray.storage import Location

_TRIED_ON = ["Short.", "A longer one, with 2 scripts: 中文也可以。"]


def export(
    modality: TextModality, encoder: nn.Module, head: nn.Sequential, folder: Path
) -> dict[str, str]:
    if not isinstance(encoder, Transformer):
        raise InputError(
            "Of text encoders, only a transformer can be exported. Pull this one instead."
        )
    try:
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer import modules
    except ImportError as error:
        raise InputError("That needs an extra: pip install 'contraray[export]'") from error

    longest = encoder.window + len(encoder.before + encoder.after)
    with tempfile.TemporaryDirectory() as scratch:
        encoder.model.save_pretrained(scratch)
        _tokenizer(modality, encoder.model.config.pad_token_id or 0).save_pretrained(scratch)
        layers = [
            modules.Transformer(scratch, max_seq_length=longest),
            modules.Pooling(encoder.width, encoder.options.pooling),
            *_dense_layers(head, modules.Dense),
        ]
        SentenceTransformer(modules=layers, device="cpu").save(str(folder), create_model_card=False)

    (records,) = modality.pack(_TRIED_ON, Location.of(folder))
    own = head(encoder(modality.plain(modality.collate(records))))
    check_agreement(SentenceTransformer(str(folder), device="cpu").encode(_TRIED_ON), own)
    about = f"It reads a text's first {longest} tokens, where contraray averages over windows."
    return {"format": "sentence-transformers", "input": about}


def _tokenizer(modality: TextModality, padding: int) -> Any:
    from tokenizers import Tokenizer

    backend = Tokenizer.from_str(modality.description["pretrained"])
    return transformers_module().PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token=backend.id_to_token(padding),
        model_input_names=["input_ids", "attention_mask"],
        split_special_tokens=True,
    )


@torch.no_grad()
def _dense_layers(head: nn.Sequential, dense: Any) -> list[nn.Module]:
    """A head is runs of Linear, BatchNorm and ReLU, and then a Linear."""
    layers, found = list(head), []
    for start in range(0, len(layers), 3):
        linear, *rest = layers[start : start + 3]
        linear = fuse_linear_bn_eval(linear, rest[0]) if rest else linear  # type: ignore[type-var,arg-type]
        activation = nn.ReLU() if rest else nn.Identity()
        found.append(dense(linear.in_features, linear.out_features, True, activation))
        found[-1].linear.load_state_dict(linear.state_dict())
    return found
