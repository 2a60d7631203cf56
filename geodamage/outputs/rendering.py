"""The templates, which escape everything that they are given."""

import base64
import re
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from geodamage.outputs import palette

MEDIA_TYPES = {b"\xff\xd8": "image/jpeg", b"RI": "image/webp", b"\x89P": "image/png"}


TEMPLATES = Environment(
    loader=PackageLoader("geodamage.outputs"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}

FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # even when escaped


def data_url(picture: bytes) -> str:
    """Tell a picture's type by its first bytes, as opening hundreds of them is slow."""
    kind = MEDIA_TYPES[picture[:2]]
    return f"data:{kind};base64,{base64.b64encode(picture).decode()}"


def percent(share: float | None) -> str:
    """Write a share so that a little never reads as none, nor nearly all as all.

    >>> [percent(share) for share in (0.0005, 0.456, 0.9996, 1, None)]
    ['under 1%', '46%', '99%', '100%', 'n/a']
    """
    if share is None or share != share:
        return "n/a"
    if 0 < share < 0.01:
        return "under 1%"
    return f"{min(share, 0.99) if share < 1 else 1:.0%}"


def number(value: float | None, digits: int = 0) -> str:
    """Write a number with its thousands apart, or "n/a" for none."""
    return "n/a" if value is None else f"{value:,.{digits}f}"


def counted(count: float, noun: str) -> str:
    """Write a number of things.

    >>> counted(1, "site"), counted(1200, "site")
    ('1 site', '1,200 sites')
    """
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def area(m2: float) -> str:
    """Write an area in a unit that does not round it to nothing.

    >>> area(4200), area(1_250_000)
    ('4,200 m²', '1.25 km²')
    """
    return f"{m2:,.0f} m²" if m2 < 50_000 else f"{m2 / 1e6:,.2f} km²"


def position(latitude: float | None, longitude: float | None) -> str:
    """Write a position to the metre, as a phone's map takes it."""
    return "" if latitude is None else f"{latitude:.5f}, {longitude:.5f}"


def source(name: str) -> str:
    """Return a file among the templates as it is."""
    return (files("geodamage.outputs") / "templates" / name).read_text("utf-8")


TEMPLATES.filters.update(percent=percent, number=number, area=area, data_url=data_url)
TEMPLATES.filters.update(counted=counted)
TEMPLATES.globals.update(palette=palette, position=position, source=source)


def render(template: str, **values: Any) -> str:
    """Fill in one of the templates."""
    return TEMPLATES.get_template(template).render(**values)


def render_xml(template: str, **values: Any) -> str:
    """Render a template, with a space for each character that XML forbids."""
    return FORBIDDEN.sub(" ", render(template, **values))
