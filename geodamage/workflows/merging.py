"""`merge`: join the folders of several towns or analysts into one map."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import uuid4

from pyproj import CRS

from geodamage import __version__
from geodamage.damage.damage_map import About, DamageMap
from geodamage.damage.merging import Merged, merge_results
from geodamage.damage.scenes import predate
from geodamage.errors import InputError, OutputError
from geodamage.imagery.pictures import save_pictures
from geodamage.labels.log import digest
from geodamage.labels.reference import compare_with_reference
from geodamage.notes import collect_notes, note, short_list
from geodamage.options import Export, check_choices
from geodamage.project.folder import CLOSE_UPS, PICTURES, Project
from geodamage.project.inputs import LastMap, Memory
from geodamage.project.towns import Town, adopt, read_town, town_names
from geodamage.workflows.publishing import publish
from geodamage.workflows.revising import READERS, region_of, with_layer

MOST_STRETCH = 0.02  # of a town's area, in the CRS of another
# What the merged folder has of these stays. Else it takes what its towns agree on.
FACTS = ("event_date", "organisation", "contact", "logo", "storeys", "base")


def merge(
    folders: Sequence[str | Path],
    output: str | Path,
    title: str | None = None,
    export: Sequence[Export] = (),
) -> DamageMap:
    """Join finished maps into one, with their labels, field reports and notes. They do not change.

    Ground that several hold counts once, from the newest scene that saw it.

    Args:
        folders: Output folders of `map`. Where no date tells, the first counts as the newest.
        output: A new folder, or one that `merge` wrote. That keeps what was typed into it.
        title: The event and place, to head every output.
        export: Kinds of file for field teams, beside those that the folder has.

    Example::

        result = merge(["kahramanmaras", "antakya"], "province", export=["gpx"])
        print(result.collapses.nsmallest(5, "rank")[["site_id", "town"]])
    """
    check_choices("export", export, Export)
    project = Project.named_by(output)
    towns = _read_towns([folders] if isinstance(folders, str | Path) else folders, project)
    last = _last_merge(project)
    crs = last.scenes.crs if last else _largest(towns).crs
    towns = [_moved(town, crs) for town in towns]
    with project.lock():
        last = _last_merge(project)
        with collect_notes() as notes:
            about = _about(towns, last, title)
            _check_dates(towns, about)
            merged = merge_results({town.name: town.results for town in towns}, about)
            _note_gaps(towns, last)
        results = _with_own_layers(_described(merged.results, notes), last)
        given, adoption = adopt(project, last.about if last else None, towns, merged)
        _keep_run(project, towns, merged, last)
        return publish(project, results, None, given, export, adoption=adoption)


def _read_towns(folders: Sequence[str | Path], output: Project) -> list[Town]:
    named = [Project.named_by(folder) for folder in folders]
    projects = list({project.path.resolve(): project for project in named}.values())
    if not projects:
        raise InputError("folders: none is given. Name the folders that `geodamage map` wrote.")
    if output.path.resolve() in [project.path.resolve() for project in projects]:
        raise OutputError(
            f"{output.path}: is also among the folders to merge. Leave it out there, or choose "
            "another -o."
        )
    names = town_names([project.path for project in projects])
    towns = [read_town(name, project) for name, project in zip(names, projects, strict=True)]
    for town in towns:
        if town.results.about.towns:
            raise InputError(
                f"{town.project.path}: is itself merged. Name its towns in its place: "
                f"{short_list(town.results.about.towns)}. To keep its labels, merge into it."
            )
    return towns


def _last_merge(project: Project) -> LastMap | None:
    last = project.last_map()
    if last and not last.about.towns:
        raise OutputError(
            f"{project.path}: holds a map of its own, which a merge would replace. Choose "
            "another -o."
        )
    return last


def _largest(towns: Sequence[Town]) -> Town:
    return max(towns, key=lambda town: town.results.blocks.area.sum())


def _moved(town: Town, crs: CRS) -> Town:
    """Lengths and areas are measured in the merged map's CRS, so its metres must be true here."""
    moved = town.to_crs(crs)
    stretch = moved.results.blocks.area.sum() / town.results.blocks.area.sum()
    if not abs(stretch - 1) <= MOST_STRETCH:
        raise InputError(
            f"{town.project.path}: lies too far from the other maps to be measured with them. "
            "Leave it out, or merge it into another folder."
        )
    return moved


def _about(towns: Sequence[Town], last: LastMap | None, title: str | None) -> About:
    abouts = [town.results.about for town in towns]
    own = last.about if last else None

    def each(name: str) -> list[Any]:
        """Return the different values that the towns have."""
        values = [getattr(about, name) for about in abouts]
        return [value for n, value in enumerate(values) if value and value not in values[:n]]

    def agreed(name: str) -> Any:
        if (kept := getattr(own, name, None)) or not (values := each(name)):
            return kept
        if name == "storeys":  # one town's are no measure of another's debris
            values = list({about.storeys for about in abouts})
        if len(values) > 1 and name != "event_date":
            note(f"--{name}", "differs between the folders, so none is used. Give it to report.")
        return values[0] if len(values) == 1 else None

    inputs = each("inputs")
    files = {
        option: short_list(list(dict.fromkeys(one[option] for one in inputs if option in one)))
        for option in chain.from_iterable(inputs)
    }
    titles = {about.title for about in abouts}
    return About(
        geodamage=__version__,
        run=uuid4().hex[:12],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        inputs=files,
        image_id="",
        model=short_list(each("model")),
        settings=abouts[0].settings,
        unreadable_m2=sum(about.unreadable_m2 for about in abouts),
        images=sum(about.images for about in abouts),
        predating=short_list(each("predating")) or None,
        notes=[f"{town.name}: {line}" for town in towns for line in town.results.about.notes],
        title=title or (own and own.title) or (titles.pop() if len(titles) == 1 else None),
        credits=_credits(abouts, own),
        model_terms=" ".join(each("model_terms")) or None,
        learned_blocks=[block for blocks in each("learned_blocks") for block in blocks],
        towns=[town.name for town in towns],
        **{name: agreed(name) for name in FACTS},
    )


def _credits(towns: Sequence[About], own: About | None) -> dict[str, str]:
    """Add to the merged folder's credits each town's that they lack, as licences ask for all."""
    credits = dict(own.credits) if own else {}
    replaced = own.own_layers if own else ()
    for town in towns:
        for option, text in town.credits.items():
            known = credits.get(option, "")
            if option not in replaced and text not in known:
                credits[option] = f"{known}; {text}" if known else text
    return credits


def _check_dates(towns: Sequence[Town], about: About) -> None:
    for town in towns:
        scenes = town.results.scenes
        assert scenes is not None
        if len(early := scenes[predate(scenes, about.event_date)]):
            raise InputError(
                f"{town.project.path}: {early.image.iloc[0]} was taken {early.acquired.iloc[0]}, "
                f"before the earthquake of {about.event_date}, so it may not grade. Leave it out."
            )


def _note_gaps(towns: Sequence[Town], last: LastMap | None) -> None:
    """Say which towns a total leaves out."""
    names = [town.name for town in towns]
    if last and (gone := [name for name in last.about.towns if name not in names]):
        note(short_list(gone), "in the last merge, but not named now, and so left out.")
    for option in ("footprints", "roads", "population", "facilities"):
        lacking = [town.name for town in towns if option not in town.results.about.inputs]
        if 0 < len(lacking) < len(towns) and not (last and option in last.about.own_layers):
            note(short_list(lacking), f"mapped without --{option}, so left out of those totals.")


def _described(results: DamageMap, notes: list[str]) -> DamageMap:
    """Add what is known only once the maps are joined."""
    scenes = results.scenes
    assert scenes is not None
    about = results.about
    tones = [] if results.thumbnails is None else results.thumbnails.tones
    inputs = about.inputs
    if len(results.admin) > 1:  # towns without districts stand for them
        inputs = inputs | {"admin": inputs.get("admin", "the merged folders")}
    about = replace(
        about,
        image_id=digest(*scenes.tones, *scenes.geometry.to_wkb(), *tones),
        inputs=inputs,
        notes=about.notes + notes,
    )
    return replace(results, about=about)


def _with_own_layers(results: DamageMap, last: LastMap | None) -> DamageMap:
    """Let the layers that the merged folder was given itself stand for those of its towns."""
    reference = results.reference
    if last and (own := [name for name in last.about.own_layers if name in last.about.inputs]):
        region = region_of(results, last.memory.options.get("assume_crs"))
        for name in set(own) & set(READERS):
            results = with_layer(results, name, last.layer(name), region)
        if "reference" in own:
            reference = last.result("reference")
        inputs = results.about.inputs | {name: last.about.inputs[name] for name in own}
        results = replace(results, about=replace(results.about, inputs=inputs, own_layers=own))
    if reference is not None:
        reference = compare_with_reference(reference, results.blocks, results.about.learned_blocks)
    return replace(results, reference=reference)


def _keep_run(
    project: Project, towns: Sequence[Town], merged: Merged, last: LastMap | None
) -> None:
    """Keep where the towns' scenes are, and their pictures, for the pages and for `review`."""
    about = merged.results.about
    memories = [town.project.memory(town.results.about) for town in towns]
    files = list(dict.fromkeys(one for memory in memories for one in memory.scene_files))
    project.remember(about, replace(last.memory if last else Memory(), scene_files=files))
    pictures = []
    close_ups = []
    for town in towns:
        its_pictures, its_close_ups = town.pictures(merged.ceded[town.name])
        pictures += its_pictures
        close_ups += its_close_ups
    save_pictures(pictures, project.kept_file(about, PICTURES))
    save_pictures(close_ups, project.kept_file(about, CLOSE_UPS))
