"""A map's layers in the project: one group, over the image. They bring their own styles."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsLayerTreeGroup,
    QgsProcessingException,
    QgsProject,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsVectorLayer,
)

GEOPACKAGE = "damage.gpkg"
# From the top down. The other layers of the file would only clutter the first view.
SHOWN = (
    "questions",
    "reports",
    "collapses",
    "sectors",
    "unseen",
    "roads",
    "buildings",
    "blocks",
    "admin",
)
UNTICKED = ("vanished_sites", "reference", "labels", "tiles")
ORDER = ("routes", *SHOWN, *UNTICKED)  # routes are unticked too, but must lie over the roads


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
            project.layerTreeRoot().insertLayer(0, copy)


def show_map(project: QgsProject, folder: Path) -> None:
    """Load the folder's layers. Those in the project already keep their place and style."""
    gpkg = str(folder / GEOPACKAGE)
    in_file = {part.name() for part in QgsProviderRegistry.instance().querySublayers(gpkg)}
    group = _group(project, folder)
    kept = set()
    for name, layer in _loaded(project, folder):
        if name in in_file or not name:
            _read_again(layer)
            kept.add(name)
        else:
            project.removeMapLayer(layer)

    for name in ORDER:
        if name in in_file - kept:
            layer = project.addMapLayer(QgsVectorLayer(f"{gpkg}|layername={name}", name), False)
            above = ORDER[: ORDER.index(name)]
            node = group.insertLayer(
                sum(child.name() in above for child in group.children()), layer
            )
            node.setItemVisibilityChecked(name in SHOWN)
            node.setExpanded(name in ("collapses", "blocks"))


def _read_again(layer: QgsVectorLayer) -> None:
    layer.dataProvider().reloadData()
    layer.setCrs(layer.dataProvider().crs())  # another image can have brought another
    layer.updateFields()
    layer.updateExtents()
    layer.triggerRepaint()


def _group(project: QgsProject, folder: Path) -> QgsLayerTreeGroup:
    root = project.layerTreeRoot()
    for group in root.findGroups():
        if group.customProperty("geodamage") == str(folder):
            return group
    group = root.insertGroup(0, folder.name)
    group.setCustomProperty("geodamage", str(folder))
    return group


def _loaded(project: QgsProject, folder: Path) -> list[tuple[str, QgsVectorLayer]]:
    """Return the project's layers from the folder's GeoPackage, with their names in that file."""
    found = []
    for layer in project.mapLayers().values():
        uri = QgsProviderRegistry.instance().decodeUri("ogr", layer.source())
        if layer.providerType() == "ogr" and Path(uri["path"]).resolve() == folder / GEOPACKAGE:
            found.append((uri["layerName"], layer))
    return found
