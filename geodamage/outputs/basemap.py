"""The base map that a user can name for `map.html`."""

import re

from geodamage.errors import InputError


def tile_url(typed: str | None) -> str | None:
    """Return the URL of a base map's tiles as Leaflet takes it. "" and None stay as they are.

    >>> tile_url(" https://host/%7BZ%7D/{x}/{y}.png?key=a%2Fb")
    'https://host/{z}/{x}/{y}.png?key=a%2Fb'
    """
    if not typed:
        return typed
    url = re.sub(r"(?:{|%7B)(.*?)(?:}|%7D)", lambda m: f"{{{m[1].lower()}}}", typed, flags=re.I)
    blanks = set(re.findall("{(.*?)}", url)) - {"s", "r"}  # a subdomain, and a sharp screen
    if blanks not in ({"z", "x", "y"}, {"z", "x", "-y"}):
        raise InputError(
            "--basemap: give the URL of map tiles with {z}, {x} and {y} in it, and any other "
            "braces filled in."
        )
    return url.strip()
