"""Templates of XML files, which one control character in a user's text would make unreadable."""

import re
from typing import Any

from geodamage.outputs.rendering import render

FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # even when escaped


def render_xml(template: str, **values: Any) -> str:
    """Render a template, with a space for each character that XML forbids."""
    return FORBIDDEN.sub(" ", render(template, **values))
