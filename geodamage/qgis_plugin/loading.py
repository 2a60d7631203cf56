"""A map's layers in the project: one group, over the image. They bring their own styles."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsLayerTreeGroup,
    QgsMapLayer,
    QgsProcessingException,
    QgsProject,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsVectorLayer,
)

from .inputs import is_file, public_name

GEOPACKAGE = "damage.gpkg"
COVER = "cover"
COVER_FILE = "cover.tif"  # QGIS finds its style, cover.qml, by itself
# From the top down, with whether each is ticked. The others would clutter the first view.
LAYERS = {
    "questions": True,
    "reports": True,
    "facilities": True,
    "routes": False,
    "collapses": True,
    "sectors": True,
    "unseen": True,
    "roads": True,
    COVER: False,
    "buildings": True,
    "blocks": True,
    "admin": True,
    "totals": False,
    "vanished_sites": False,
    "reference": False,
    "labels": False,
    "tiles": False,
}


def check_saved(project: QgsProject, folder: Path) -> None:
    """Refuse to go on while some of the analyst's labels are still out of the command's sight."""
    for _, layer in _loaded(project, folder):
        if layer.isModified():
            raise QgsProcessingException(f"Save your edits to {layer.name()} first.")


def show_images(project: QgsProject, images: list[QgsRasterLayer]) -> None:
    """Add the images that were chosen as files, with the first on top."""
    for image in reversed(images):
        if project.mapLayer(image.id()) is None:
            copy = project.addMapLayer(image.clone(), False)
            copy.setName(public_name(image))
            project.layerTreeRoot().insertLayer(0, copy)


def show_fetched(project: QgsProject, folder: Path) -> None:
    """Load the scenes of a fetched folder, the newest on top, and its layers, unticked."""
    loaded = {_path(layer) for layer in project.mapLayers().values()}
    scenes = sorted(folder.glob("imagery/*.tif"))  # they are named by their time
    for path in [*scenes, *sorted(folder.glob("*.gpkg"))]:
        if path in loaded or path.name == GEOPACKAGE:
            continue
        kind = QgsRasterLayer if path in scenes else QgsVectorLayer
        layer = project.addMapLayer(kind(str(path), path.stem), False)
        group = _group(project, folder / "imagery", f"{folder.name}: fetched")
        node = group.insertLayer(0, layer)
        node.setItemVisibilityChecked(path in scenes)
        node.setExpanded(False)


def check_not_cover(layer: QgsMapLayer) -> None:
    """Refuse a map's cover.tif as an input. A dialog offers it first, for its name."""
    path = _path(layer)
    if path and path.name == COVER_FILE and path.with_name(GEOPACKAGE).exists():
        raise QgsProcessingException(f"{layer.name()}: is the result of a map. Choose an image.")


def close_cover(project: QgsProject, folder: Path) -> None:
    """Let go of cover.tif before a command replaces it. Windows replaces no open file."""
    for layer in _covers(project, folder):
        project.removeMapLayer(layer)


def show_map(project: QgsProject, folder: Path) -> None:
    """Load the folder's layers. Those in the project already keep their place and style."""
    gpkg = folder / GEOPACKAGE
    if not gpkg.exists():  # after --dry-run
        return
    in_file = {part.name() for part in QgsProviderRegistry.instance().querySublayers(str(gpkg))}
    missing = in_file & set(LAYERS)
    for name, layer in _loaded(project, folder):
        if name in in_file or not name:
            _read_again(layer)
            missing.discard(name)
        else:
            project.removeMapLayer(layer)

    layers = [QgsVectorLayer(f"{gpkg}|layername={name}", name) for name in missing]
    cover = folder / COVER_FILE
    if cover.exists() and not _covers(project, folder):
        layers.append(QgsRasterLayer(str(cover), COVER))
    group = _group(project, folder, folder.name)
    for layer in layers:
        _insert(group, project.addMapLayer(layer, False))


def _insert(group: QgsLayerTreeGroup, layer: QgsMapLayer) -> None:
    names = list(LAYERS)
    above = names[: names.index(layer.name())]
    node = group.insertLayer(sum(child.name() in above for child in group.children()), layer)
    node.setItemVisibilityChecked(LAYERS[layer.name()])
    node.setExpanded(layer.name() in ("collapses", "blocks"))


def _read_again(layer: QgsVectorLayer) -> None:
    layer.dataProvider().reloadData()
    layer.setCrs(layer.dataProvider().crs())  # another image can have brought another
    layer.updateFields()
    layer.updateExtents()
    layer.triggerRepaint()


def _group(project: QgsProject, folder: Path, name: str) -> QgsLayerTreeGroup:
    root = project.layerTreeRoot()
    for group in root.findGroups():
        if group.customProperty("geodamage") == str(folder):
            return group
    group = root.insertGroup(0, name)
    group.setCustomProperty("geodamage", str(folder))
    return group


def _loaded(project: QgsProject, folder: Path) -> list[tuple[str, QgsVectorLayer]]:
    """Return the project's layers from the folder's GeoPackage, with their names in that file."""
    return [
        (_parts(layer)["layerName"], layer)
        for layer in project.mapLayers().values()
        if layer.providerType() == "ogr" and _path(layer) == folder / GEOPACKAGE
    ]


def _covers(project: QgsProject, folder: Path) -> list[QgsRasterLayer]:
    layers = project.mapLayers().values()
    return [layer for layer in layers if _path(layer) == folder / COVER_FILE]


def _path(layer: QgsMapLayer) -> Path | None:
    """Return a layer's file, if it has one on this machine."""
    path = _parts(layer).get("path") or ""
    return Path(path).resolve() if is_file(path) else None


def _parts(layer: QgsMapLayer) -> Any:
    return QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())
