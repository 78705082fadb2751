"""An encoder of the user's own, named `module:Class`, and the checking of any encoder's options."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import torch
from torch import nn

from contraray.config.loading import checked, override
from contraray.config.section import Section
from contraray.config.settings import Config, Encoder
from contraray.errors import InputError, one_of, suggestion


def check_encoder(settings: Encoder, known: Mapping[str, type[Section]]) -> None:
    """`known` has the options of each of a modality's own encoders."""
    if ":" in settings.name:
        with_options(import_class(settings.name), settings)
    elif settings.name in known:
        checked(known[settings.name], settings.options, "encoder.options")
    elif settings.name != "auto":
        hint = one_of(settings.name, known)
        raise InputError(f'encoder.name can\'t be "{settings.name}" for this data. {hint}')


def with_every_option(
    config: Config, name: str, options: type[Section] | None, usual: Mapping[str, Any] = {}
) -> Config:
    """Spelt out, so that a saved encoder doesn't depend on the defaults of the day."""
    if ":" in name or options is None:
        return config
    every = checked(options, {**usual, **config.encoder.options}, "encoder.options").model_dump()
    return override(config, {"encoder.name": name, "encoder.options": every})


def import_class(name: str) -> type[nn.Module]:
    """Look among the installed packages, then in the working folder."""
    module_name, _, class_name = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except (ImportError, ValueError) as error:
        raise InputError(f"The encoder {name} can't be imported: {error}.") from error
    found = getattr(module, class_name, None)
    if found is None:
        raise InputError(
            f'{module_name} has no "{class_name}". {suggestion(class_name, dir(module))}'
        )
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"The encoder {name} is not a torch.nn.Module class.")
    return found


def refuse_code_in(folder: Path, name: str) -> None:
    """A model's folder may be a stranger's, and lie on the import path or hold the working one."""
    module, is_class, _ = name.partition(":")
    if not is_class or module in sys.modules:
        return
    files, search = [Path.cwd()], [*sys.path, str(Path.cwd())]
    for part in module.split("."):  # `importlib.util.find_spec` would import its parents.
        if spec := PathFinder.find_spec(part, search):
            files += [Path(spec.origin)] if spec.origin else []
        search = [str(Path(place, part)) for place in search]
    if any(file.resolve().is_relative_to(folder.resolve()) for file in files):
        raise InputError(
            f"The encoder {name} could be imported from {folder}, and no code in a model is run.\n"
            "If you trust it, keep its module and your working folder outside the model's."
        )


def with_options(network: type[nn.Module], settings: Encoder) -> Callable[..., nn.Module]:
    """A function that builds it from its options and from those facts that it asks for."""
    takes = inspect.signature(network).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in takes.values()):
        for option in settings.options.keys() - takes.keys():
            raise InputError(f'{settings.name} has no option "{option}". {one_of(option, takes)}')
    return lambda **facts: network(
        **{k: v for k, v in facts.items() if k in takes} | settings.options
    )


def tried_out(
    build: Callable[[], nn.Module], example: Sequence[Any], name: str, what: str
) -> tuple[nn.Module, int]:
    """The network, once it has encoded the arguments `example`, and the width of its rows."""
    try:
        network = build()
        with torch.no_grad():
            width = network.eval()(*example).shape[1]
    except Exception as error:  # It is the user's choice of code and options that failed.
        raise InputError(f"{name} can't encode {what}: {error}") from error
    return network.train(), width
