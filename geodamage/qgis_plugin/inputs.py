"""QGIS's layers as files that the command can read."""

from __future__ import annotations

import re
from pathlib import Path

from qgis.core import (
    QgsFeatureRequest,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsUnitTypes,
    QgsVectorFileWriter,
)

# Map reads features up to 1 km off the image. This leaves room for degrees and Web Mercator.
MARGIN_M = 10_000


def image_path(layer: QgsRasterLayer) -> str:
    """Return the file or URL behind a raster layer."""
    # QGIS opens MBTiles as it does a web service, and a GeoPackage by the name of its table.
    parts = QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())
    path: str = parts.get("path") or ""
    if Path(path).is_file():
        return path
    if layer.providerType() != "gdal":
        raise QgsProcessingException(
            f"{layer.name()}: is a web service, not a file. Export it as a GeoTIFF first."
        )
    return re.sub("^/vsicurl/", "", layer.source())


def near_images(
    images: list[QgsRasterLayer], source: QgsProcessingFeatureSource, context: QgsProcessingContext
) -> QgsFeatureRequest:
    """Ask for the features around the images alone, as a layer can span a whole country."""
    extent = QgsProcessingUtils.combineLayerExtents(images, source.sourceCrs(), context)
    metres = QgsUnitTypes.DistanceUnit.DistanceMeters
    units = source.sourceCrs().mapUnits()
    extent.grow(MARGIN_M * QgsUnitTypes.fromUnitToUnitFactor(metres, units))
    return QgsFeatureRequest().setFilterRect(extent)


def save_features(
    source: QgsProcessingFeatureSource,
    request: QgsFeatureRequest,
    context: QgsProcessingContext,
    feedback: QgsProcessingFeedback,
) -> str:
    """Return a file of the layer as QGIS has it: with its selection, filter and unsaved edits."""
    name = source.sourceName() or "layer"
    path: str = QgsProcessingUtils.generateTempFilename(re.sub(r"\W+", "_", name)[:60] + ".gpkg")
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.layerOptions = ["FID=qgis_row"]  # a merged layer repeats the values of its `fid`
    layout = source.fields(), source.wkbType(), source.sourceCrs()
    writer = QgsVectorFileWriter.create(path, *layout, context.transformContext(), options)
    unchecked = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks  # map mends them
    count = 0
    for feature in source.getFeatures(request, unchecked):
        if feedback.isCanceled():
            break
        if not writer.addFeature(feature):
            raise QgsProcessingException(f"{name}: cannot be saved. {writer.errorMessage()}")
        count += 1
    del writer  # closes the file
    if not count and not feedback.isCanceled():
        raise QgsProcessingException(
            f"{name}: has no feature near the image. Check its selection, filter and CRS."
        )
    return path
