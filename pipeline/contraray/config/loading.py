"""From a recipe and `key=value` overrides to a validated `Config`."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from contraray.config.settings import Config, Data
from contraray.config.yaml_text import parse_yaml, read_yaml
from contraray.errors import InputError, one_of, suggestion, without_credentials

Overrides = Mapping[str, Any] | Sequence[str]
"""`{"train.epochs": 3}` or `["train.epochs=3"]`."""


# A wheel carries the recipes beside this file; a checkout has them at its top.
_PACKAGED = Path(__file__).with_name("recipes")
RECIPES = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "configs"


def recipes() -> dict[str, str]:
    """Each built-in recipe's name and the comment on its first line."""
    return {
        file.stem: file.read_text("utf-8").partition("\n")[0].lstrip("# ")
        for file in sorted(RECIPES.glob("*.yaml"))
    }


def load_config(
    recipe: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
    detect: Callable[[Data], str] = lambda _: "image",
) -> Config:
    """The modality's default recipe, changed by `recipe` and then by `overrides`. If neither
    names the modality, `detect` finds it."""
    values = asked_for(recipe, overrides)
    kind = values.get("modality")
    if kind is None:
        kind = detect(data_settings(values))
    if kind not in (kinds := get_args(SETTINGS["modality"].annotation)):
        raise InputError(f"modality can't be {kind!r}. {one_of(str(kind), kinds)}")
    return _validate({}, _recipe(kind) | values)


def data_settings(values: Mapping[str, Any]) -> Data:
    """From those of the dotted names that start with `data.`."""
    own = {k.removeprefix("data."): v for k, v in values.items() if k.startswith("data.")}
    return checked(Data, own, "data")


def asked_for(recipe: str | os.PathLike[str] | None, overrides: Overrides) -> dict[str, Any]:
    """What the user set, under dotted names. A typo is refused here, before any data is read."""
    values = (_recipe(str(recipe)) if recipe else {}) | pairs_of(overrides)
    for name, value in values.items():
        _check(name, value)
    return values


def default_space(modality: str) -> dict[str, Any]:
    return read_yaml(RECIPES / "search" / f"{modality}.yaml")


def differences(before: Config, after: Config) -> list[str]:
    old, new = (flatten(config.model_dump(mode="json")) for config in (before, after))
    return [f"{name}: {old[name]} → {new[name]}" for name in old if old[name] != new[name]]


def _recipe(name: str) -> dict[str, Any]:
    file = _recipe_file(name)
    tree = read_yaml(file)
    if not isinstance(tree, dict | None):
        raise InputError(f"{file} should hold settings, such as `train: {{epochs: 10}}`.")
    return flatten(tree or {})


def override(config: Config, overrides: Overrides) -> Config:
    return _validate(config.model_dump(mode="json"), pairs_of(overrides))


def fill_unset(config: Config, defaults: Mapping[str, Any]) -> Config:
    values = flatten(config.model_dump())
    return override(
        config, {name: value for name, value in defaults.items() if values[name] is None}
    )


def fill_length(config: Config, steps: int) -> Config:
    """Train for `steps`, unless a length was asked for."""
    return config if config.train.epochs else fill_unset(config, {"train.max_steps": steps})


def checked[T: BaseModel](model: type[T], values: Mapping[str, Any], section: str) -> T:
    """Validate a section, such as an encoder's options, whose form only its user knows."""
    for name in values.keys() - model.model_fields.keys():
        raise InputError(f"There is no {section}.{name}. {one_of(name, model.model_fields)}")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(f"{section}.{_explain(e)}" for e in error.errors())) from None


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted names."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        if name in _SECTIONS and isinstance(value, Mapping | None):
            flat |= flatten(value or {}, f"{name}.")
        else:
            flat[name] = value
    return flat


def _declared(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _declared(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


SETTINGS = dict(_declared(Config))
_SECTIONS = {name[:dot] for name in SETTINGS for dot, letter in enumerate(name) if letter == "."}


def _recipe_file(recipe: str) -> Path:
    if recipe in recipes():
        return RECIPES / f"{recipe}.yaml"
    if not Path(recipe).is_file():
        hint = suggestion(recipe, recipes()) or "See contraray recipes."
        raise InputError(f'There is no recipe or file "{recipe}". {hint}')
    return Path(recipe)


def pairs_of(overrides: Overrides) -> dict[str, Any]:
    """Either form of overrides as values under dotted names."""
    if isinstance(overrides, Mapping):
        return flatten(overrides)
    pairs: dict[str, Any] = {}
    for override in overrides:
        name, equals, text = (part.strip() for part in override.partition("="))
        if not equals:
            raise InputError(f'--set takes key=value, and "{override}" has no "=".')
        # A column may be called 007 or "no", which YAML would turn into 7 and false.
        as_typed = name in SETTINGS and SETTINGS[name].annotation in (str, str | None)
        pairs[name] = text if as_typed and text != "null" else parse_yaml(text, f"--set {name}")
    return flatten(pairs)


def _check(name: str, value: Any) -> None:
    if name in _SECTIONS:
        inside = [setting for setting in SETTINGS if setting.startswith(f"{name}.")]
        raise InputError(f'"{name}" is a section. Its settings are: {", ".join(inside)}.')
    if name not in SETTINGS and not name.startswith(("encoder.options.", "pair.encoder.options.")):
        raise InputError(f'There is no setting "{name}". {nearest_setting(name, SETTINGS)}')
    if without_credentials(str(value)) != str(value):
        raise InputError(
            f"{name} is saved with the run, so give its credentials in the environment."
        )


def _validate(tree: dict[str, Any], values: Mapping[str, Any]) -> Config:
    for name, value in values.items():
        _check(name, value)
        *sections, key = name.split(".")
        branch = tree
        for section in sections:
            inner = branch.get(section)
            branch[section] = dict(inner) if isinstance(inner, Mapping) else {}
            branch = branch[section]
        branch[key] = value
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise InputError("\n".join(map(_explain, error.errors()))) from None


def nearest_setting(name: str, known: Collection[str]) -> str:
    same_ending = [key for key in known if key.rpartition(".")[2] == name.rpartition(".")[2]]
    return suggestion(name, same_ending, 0) or suggestion(name, known)


def _explain(error: Mapping[str, Any]) -> str:
    reason = error["msg"].removeprefix("Value error, ")
    name = ".".join(map(str, error["loc"]))
    if not name or name in _SECTIONS:
        return f"{reason}."
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].split("'")[1::2]
        reason += f". {suggestion(str(error['input']), choices if len(choices) > 2 else ())}"
    return f"{name} can't be {error['input']!r}. {reason}"
