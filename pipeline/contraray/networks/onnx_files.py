"""Writing a network as ONNX, and checking that the file computes the same."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from contraray.errors import InputError

TOLERANCE = 1e-4


def write_onnx(
    network: nn.Module, name: str, example: Tensor, free: tuple[str, ...], about: str, file: Path
) -> dict[str, str]:
    """The input is called `name`, and its first axes, named in `free`, may have any size."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise InputError("ONNX needs an extra: pip install 'contraray[export]'") from error
    for logger in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network.eval(),
                (example,),
                input_names=[name],
                output_names=["embedding"],
                dynamic_shapes=(dict(enumerate(free)),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"This encoder can't be written as ONNX: {error.__cause__}") from error
    assert program is not None
    program.model.doc_string = about
    for node in program.model.graph.all_nodes():  # They hold stack traces, with the user's paths.
        node.metadata_props.clear()
    program.save(file, external_data=False)

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for given in (example, example[(slice(1),) * len(free)]):
        check_agreement(session.run(None, {name: given.numpy()})[0], network(given))
    return {"format": "ONNX", "input": about}


def check_agreement(exported: np.ndarray, own: Tensor) -> None:
    if not np.allclose(exported, own.numpy(force=True), rtol=TOLERANCE, atol=TOLERANCE):
        raise InputError("The export gives other embeddings than the encoder, so it is not kept.")
