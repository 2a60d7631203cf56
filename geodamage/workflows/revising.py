"""`report` and `evaluate`: new outputs from a finished map, with no pass over the image."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from geodamage.assess.damage_map import DamageMap
from geodamage.assess.reference import compare
from geodamage.layers.references import Wording
from geodamage.layers.roles import Site
from geodamage.layers.vectors import Source, source_name
from geodamage.options import Export
from geodamage.outputs.folder import OutputFolder, locked
from geodamage.outputs.geopackage import read_about, read_damage_map
from geodamage.workflows.labelled import read_reference
from geodamage.workflows.publishing import publish, run_imagery


@contextmanager
def reopened(path: str | Path) -> Iterator[tuple[OutputFolder, DamageMap]]:
    """Hold an output folder, named by itself or by its GeoPackage, and read its map."""
    named = OutputFolder.named_by(path)
    read_about(named.geopackage)  # before locking makes anything in a wrong folder
    with locked(named.path) as folder:
        yield folder, read_damage_map(folder.geopackage)


def site_of(damage_map: DamageMap, assume_crs: str | None) -> Site:
    ground = damage_map.tiles.envelope.union_all()
    return Site(damage_map.blocks.crs.to_wkt(), ground, assume_crs)


def report(
    folder: str | Path,
    export: Sequence[Export] = (),
    acquired: str | None = None,
    credit: str | None = None,
) -> DamageMap:
    """Rebuild every output with the analyst's corrections. Nothing is learned."""
    with reopened(folder) as (output, damage_map):
        about = damage_map.about
        about = replace(about, acquired=acquired or about.acquired, credit=credit or about.credit)
        return publish(output, replace(damage_map, about=about), export, run_imagery(output, about))


def evaluate(
    folder: str | Path,
    reference: Source,
    label_column: str | None = None,
    words: Mapping[str, str] | None = None,
    assume_crs: str | None = None,
) -> DamageMap:
    """Compare the model's classes with a reference, and add the result to every output."""
    with reopened(folder) as (output, damage_map):
        about, blocks = damage_map.about, damage_map.blocks
        wording = Wording(label_column, words or {})
        graded = read_reference(
            reference, "--reference", site_of(damage_map, assume_crs), blocks, wording
        )
        about = replace(about, inputs=about.inputs | {"reference": source_name(reference)})
        compared = replace(
            damage_map, about=about, reference=compare(graded, blocks, about.learned_blocks)
        )
        return publish(output, compared, (), run_imagery(output, about))
