"""The base of every group of settings."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


class Section(BaseModel):
    """A setting is declared once: its type, default, range and, as its docstring, its help."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    SHAPING: ClassVar[frozenset[str]] = frozenset()
    """Those that shape an encoder's input, and so are fixed once it is trained."""

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_values_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and annotation not in (bool, bool | None):
            raise ValueError("this setting is not true or false")
        return value
