"""What a published map says of its makers: the organisation, its logo, and each input's credit."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from geodamage.damage.damage_map import About
from geodamage.errors import InputError
from geodamage.imagery.logo import read_logo
from geodamage.vectors.reading import find_column
from geodamage.vectors.tags import OSM_CREDIT, OSM_ID, OVERTURE_CREDIT, tag

OVERTURE_ID = "[0-9a-f-]{32,36}"


@dataclass(frozen=True)
class Imprint:
    """The fields of `About` that are kept as content, and need no file once they are given."""

    logo: str | None = None
    credits: dict[str, str] = field(default_factory=dict)


def open_data_credits(layers: Mapping[str, pd.DataFrame | None]) -> dict[str, str]:
    """Credit the layers whose columns show them to be OpenStreetMap's or Overture's."""
    credits = {}
    for name, layer in layers.items():
        if layer is not None and find_column(layer, OSM_ID):
            credits[name] = OSM_CREDIT
        elif (
            layer is not None
            and "version" in layer
            and tag(layer, "id").str.fullmatch(OVERTURE_ID).all()
        ):
            credits[name] = OVERTURE_CREDIT
    return credits


def read_imprint(
    logo: str | Path | None,
    credits: Mapping[str, str],
    inputs: Mapping[str, str],
    last: About | None,
    forget: Collection[str],
) -> Imprint:
    """Join what is given now with what the folder's last map had.

    A credit describes one file, so it is kept only while `inputs` names the same one.
    """
    credited = [name for name in inputs if name != "image"]
    for name in credits.keys() - credited:
        raise InputError(
            f"--credit-for {name}: the map has no such input. Name one of its own "
            f"({', '.join(credited) or 'it has none'}), or give the image's credit with --credit."
        )
    kept_logo = None
    kept_credits = {}
    if last and not {"logo", "all"} & set(forget):
        kept_logo = last.logo
    if last and not {"credits", "all"} & set(forget):
        same = [name for name in last.credits if inputs.get(name) == last.inputs.get(name)]
        kept_credits = {name: last.credits[name] for name in same}
    texts = {name: text.strip() for name, text in (kept_credits | dict(credits)).items()}
    return Imprint(
        logo=read_logo(logo) if logo else kept_logo,
        credits={name: text for name, text in texts.items() if text},
    )
