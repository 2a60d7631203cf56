"""Measure what a map must hold to without any reference: no damage in intact towns, the same
classes from spoilt copies of an image and from int8, and classes that agree with their rates.

    python pipelines/benchmark_steadiness.py $GEODAMAGE_DATA/towns [SPOILT.tif ...] [--model M]

Each SPOILT.tif is a copy of Antakya's ortho.tif with haze, blur or the like.
"""

import argparse
import json
from pathlib import Path

from geodamage.assess.assessment import assess
from geodamage.classes import GRADES, LIKELY, NO_BUILDINGS, SEVERE, SLIGHT, grade
from geodamage.cover.encoding import encode_chunk
from geodamage.cover.windows import chunks
from geodamage.cover.worker import job_encoder
from geodamage.imagery.reader import read_pixels
from geodamage.models.folder import load_model, with_cover
from geodamage.models.networks.loading import torch_encoder
from geodamage.workflows import Request
from geodamage.workflows.survey import survey


def mapped(model, image, encode=None, **layers):
    """Assess an image as `map` does, in this process and with no outputs."""
    request = Request([image], **layers)
    town, encode = survey(request), encode or job_encoder(with_cover(model), threads=1)
    encoded = (
        encode_chunk(chunk, read_pixels(town.imagery, chunk.bounds), encode)
        for chunk in chunks(town.layout, request.settings.stride)
    )
    return assess(encoded, town.layout, model, request.settings)


def intact(found):
    sites, blocks = found.collapses, found.blocks
    seen_km2 = (blocks.area * blocks.seen_share).sum() / 1e6
    return {
        "worse_than_slight": int(blocks.damage.isin(GRADES[1:]).sum()),
        "likely_a_km2": (sites.certainty == LIKELY).sum() / seen_km2,
        "sites_a_km2": len(sites) / seen_km2,
        "share_in_sites": sites.area.sum() / 1e6 / seen_km2,
        "seen_km2": seen_km2,
    }


def beside(clean, other):
    before, after = clean.blocks.damage, other.blocks.damage
    return {
        "severe": int((before == SEVERE).sum()),
        "now_drawn_safe": int(after[before == SEVERE].isin([SLIGHT, NO_BUILDINGS]).sum()),
        "same_class": (before == after)[before.isin(GRADES)].mean(),
    }


def rates_and_classes(found):
    damaged = found.blocks[found.blocks.damage.isin(GRADES[1:])]
    return {
        "damaged_blocks": len(damaged),
        "contradicted_by_rate": (damaged.damage != damaged.damage_rate.map(grade)).mean(),
        "raised_by_rate": damaged.raised_by_rate.mean(),
    }


def show(name, figures):
    print(name, json.dumps({key: round(value, 3) for key, value in figures.items()}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("towns", type=Path)
    parser.add_argument("spoilt", type=Path, nargs="*")
    parser.add_argument("--model", default="cct")
    parser.add_argument("--benchmark", action="store_true", help="add Kahramanmaraş's before.tif")
    options = parser.parse_args()
    model, towns = load_model(options.model), options.towns

    antakya, roads = towns / "antakya", {"roads": towns / "antakya/roads.gpkg"}
    clean = mapped(model, antakya / "ortho.tif", **roads)
    show("antakya", rates_and_classes(clean))
    for image in options.spoilt:
        show(image.stem, beside(clean, mapped(model, image, **roads)))
    if model.card.cover:
        in_float = mapped(model, antakya / "ortho.tif", torch_encoder(model, "cpu"), **roads)
        show("int8", beside(in_float, clean))

    coast, cells = towns / "caraballeda", {"blocks": towns / "caraballeda/cells.gpkg"}
    show("caraballeda", rates_and_classes(mapped(model, coast / "ortho.tif", **cells)))
    earlier = {antakya: roads, coast: {}}
    if options.benchmark:
        earlier[towns / "kahramanmaras"] = {"roads": towns / "kahramanmaras/roads.shp"}
    for town, layers in earlier.items():
        show(f"{town.name} before", intact(mapped(model, town / "before.tif", **layers)))


if __name__ == "__main__":
    main()
