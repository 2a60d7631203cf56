"""QGIS's layers as files that the command can read."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from osgeo import gdal
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsFeatureRequest,
    QgsMapLayer,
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
ASSIGNED_CRS_FOLDER = "assigned_crs"
SLOW_IN_A_VRT = (".jpg", ".jpeg", ".png")  # decoded from the top, for any part
GEOTIFF = ["TILED=YES", "COMPRESS=DEFLATE", "BIGTIFF=IF_SAFER"]
# GDAL's settings for cloud stores. A layer must not set other variables, such as PATH.
CREDENTIAL = r"(AWS|AZURE|GS|GOOGLE|OS|OSS|SWIFT|WEBHDFS|GDAL_HTTP|CPL_(AWS|AZURE|GS|GCE))_\w+"


@dataclass(frozen=True)
class Raster:
    """What the command needs of a raster layer. Unlike the layer, any thread may read it."""

    address: str = field(repr=False)  # its file or URL
    credentials: dict[str, str] = field(repr=False)
    assigned_crs: str  # as WKT, if the user gave the layer another CRS than its file has
    as_geotiff: bool  # whether a VRT will not do for assigning that


class Features(NamedTuple):
    """The part of a vector layer that the command needs."""

    name: str
    source: QgsProcessingFeatureSource
    request: QgsFeatureRequest


def is_file(address: str) -> bool:
    """Say whether it is a file here. `Path.is_file` can raise for a URL, and quote its token."""
    return os.path.isfile(address)  # noqa: PTH113


def public_name(layer: QgsMapLayer) -> str:
    """Return a layer's name. If QGIS made that from a token or credential, return its file's."""
    name: str = layer.name()
    public = re.split(r"\?|\|credential:", layer.source())[0]
    return Path(public).stem if name in layer.source() and name not in public else name


def raster_of(layer: QgsRasterLayer, as_geotiff: bool = False) -> Raster:
    """Describe a layer. Since QGIS 3.40, its source can end in `|credential:KEY=VALUE`."""
    # QGIS opens MBTiles as it does a web service, and a GeoPackage by the name of its table.
    parts = QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())
    address = parts.get("path") or ""
    if not is_file(address):
        address = "".join(parts.get(part) or "" for part in ("vsiPrefix", "path", "vsiSuffix"))
    if layer.providerType() != "gdal" and not is_file(address):
        raise QgsProcessingException(
            f"{public_name(layer)}: is a web service, not a file. Export it as a GeoTIFF first."
        )
    given = parts.get("credentialOptions") or {}
    credentials = {key: str(value) for key, value in given.items() if re.fullmatch(CREDENTIAL, key)}
    assigned = layer.crs().isValid() and layer.crs() != layer.dataProvider().crs()
    wkt = layer.crs().toWkt(QgsCoordinateReferenceSystem.WktVariant.WKT_PREFERRED_GDAL)
    return Raster(
        address=address,
        credentials=credentials,
        assigned_crs=wkt if assigned else "",
        as_geotiff=as_geotiff or address.lower().endswith(SLOW_IN_A_VRT),
    )


def credentials_of(rasters: list[Raster]) -> dict[str, str]:
    """Return the variables that open all the rasters. They can hold one login a store."""
    by_store: dict[str, dict[str, str]] = {}
    for raster in rasters:
        store = re.match(r"/vsi\w+", raster.address)
        if store and by_store.setdefault(store[0], raster.credentials) != raster.credentials:
            raise QgsProcessingException(
                "The images have different credentials for one kind of cloud store. Give them the "
                "same ones, or export one image as a GeoTIFF first."
            )
    return {key: value for login in by_store.values() for key, value in login.items()}


def raster_file(raster: Raster, folder: Path) -> str:
    """Return the file or URL that shows a raster where QGIS draws it.

    A CRS that was assigned goes into a VRT or a copy. That lies in the map's folder, for later
    commands to find. For a URL it is temporary, as the folder must never hold a token.
    """
    if not raster.assigned_crs:
        return re.sub("^/vsicurl/", "", raster.address)
    # The name is kept, as it can state the image's date. Two images can have the same name.
    if is_file(raster.address):
        digest = hashlib.sha256(raster.address.encode()).hexdigest()[:8]
        path = folder / ASSIGNED_CRS_FOLDER / digest / Path(raster.address).name
    else:
        name = re.search(r"[\w.-]+\.(tiff?|jp2)$", raster.address.partition("?")[0], re.IGNORECASE)
        path = Path(QgsProcessingUtils.generateTempFilename(name[0] if name else "image.tif"))
    path = path.with_suffix(".tif" if raster.as_geotiff else ".vrt")
    form = (
        {"format": "GTiff", "creationOptions": GEOTIFF} if raster.as_geotiff else {"format": "VRT"}
    )
    # GDAL raises or returns None, as QGIS and other plugins have set it.
    with suppress(OSError, RuntimeError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if gdal.Translate(str(path), raster.address, outputSRS=raster.assigned_crs, **form):
            return str(path)
    raise QgsProcessingException(
        f"{path.name}: cannot be saved with the layer's CRS. Check the output folder, or export "
        "the layer as a GeoTIFF first."
    )


def near(
    ground: list[QgsMapLayer], source: QgsProcessingFeatureSource, context: QgsProcessingContext
) -> QgsFeatureRequest:
    """Ask only for the features around some layers, as a source can span a whole country."""
    if not all(layer.isValid() for layer in ground):  # the command says why there is no map
        return QgsFeatureRequest()
    extent = QgsProcessingUtils.combineLayerExtents(ground, source.sourceCrs(), context)
    metres = QgsUnitTypes.DistanceUnit.DistanceMeters
    units = source.sourceCrs().mapUnits()
    extent.grow(MARGIN_M * QgsUnitTypes.fromUnitToUnitFactor(metres, units))
    return QgsFeatureRequest().setFilterRect(extent)


def save_features(
    features: Features, context: QgsProcessingContext, feedback: QgsProcessingFeedback
) -> str:
    """Return a file of the layer as QGIS has it: with its CRS, selection, filter and edits."""
    name, source, request = features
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
            f"{name}: has no feature near the map. Check its selection, filter and CRS."
        )
    return path
