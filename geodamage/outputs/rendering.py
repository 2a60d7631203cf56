"""The templates, which escape everything that they are given."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from geodamage.outputs import palette


def data_url(picture: bytes) -> str:
    kind = Image.open(io.BytesIO(picture)).get_format_mimetype()
    return f"data:{kind};base64,{base64.b64encode(picture).decode()}"


def percent(share: float | None) -> str:
    """Write a share so that a little never reads as none, nor nearly all as all.

    >>> [percent(share) for share in (0.0005, 0.456, 0.9996, 1, None)]
    ['0.05%', '46%', '99%', '100%', 'n/a']
    """
    if share is None or share != share:
        return "n/a"
    if 0 < share < 0.01:
        return f"{max(share * 100, 0.01):.2f}%"
    return f"{min(share, 0.99) if share < 1 else 1:.0%}"


def number(value: float | None, digits: int = 0) -> str:
    return "n/a" if value is None else f"{value:,.{digits}f}"


TEMPLATES = Environment(
    loader=PackageLoader("geodamage.outputs"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(percent=percent, number=number, data_url=data_url)
TEMPLATES.globals.update(palette=palette)
TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(**values)
