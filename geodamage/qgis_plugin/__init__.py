"""The QGIS plugin: a Processing provider over the command line. `geodamage plugin` zips it.

It runs in QGIS's own Python, which can be 3.8, and imports nothing from the rest of geodamage.
Enums are written in their scoped form, which both Qt 5 and Qt 6 know.
"""

from typing import Any


def classFactory(interface: Any) -> Any:
    from .provider import Plugin

    return Plugin()
