"""HTML files that need nothing else, in which users' text stays text."""

import base64
from pathlib import Path
from typing import Any

import jinja2


def page_beside(module_file: str, **values: Any) -> str:
    """From the template that is named as that module is."""
    template = Path(module_file).with_suffix(".html").read_text("utf-8")
    return jinja2.Template(template, autoescape=True).render(**values)


def inline(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
