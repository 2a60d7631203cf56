"""Run by QGIS's own Python: load, render, edit, and rewrite while the layer is open."""

import json
import subprocess
import sys
from pathlib import Path

from qgis import core
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtXml import QDomDocument

folder, first, second, *command = sys.argv[1:]
application = core.QgsApplication([], False)
application.initQgis()
names = ["admin", "blocks", "collapses", "labels", "reference", "roads", "tiles"]
layers = {
    name: core.QgsVectorLayer(f"{folder}/damage.gpkg|layername={name}", name) for name in names
}
blocks = layers["blocks"]


def render(name, shown, zoom_out=1.0):
    """Save a picture, and return where each block's middle lies in it."""
    settings = core.QgsMapSettings()
    settings.setLayers([layers[name] for name in shown])
    settings.setOutputSize(QSize(1200, 900))
    settings.setBackgroundColor(QColor("white"))
    settings.setDestinationCrs(blocks.crs())
    settings.setExtent(blocks.extent().buffered(blocks.extent().width() * (zoom_out - 0.98)))
    job = core.QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(f"{folder}/{name}.png")
    spots = {f["block_id"]: f.geometry().pointOnSurface().asPoint() for f in blocks.getFeatures()}
    return {
        key: [int(v) for v in settings.mapToPixel().transform(spot)] for key, spot in spots.items()
    }


def set_verified(block_id, value):
    blocks.startEditing()
    (feature,) = blocks.getFeatures(f"block_id = '{block_id}'")
    assert blocks.changeAttributeValue(feature.id(), blocks.fields().indexOf("verified"), value)


found = {
    "renderers": {name: layer.renderer().type() for name, layer in layers.items()},
    "legend": [rule.label() for rule in blocks.renderer().rootRule().children()],
    "road_legend": [rule.label() for rule in layers["roads"].renderer().rootRule().children()],
    "alias": blocks.fields().field("damage_rate").alias(),
    "choices": blocks.fields().field("verified").editorWidgetSetup().config(),
    "styles": blocks.listStylesInDatabase()[2][:2],
    "spots": render("blocks", ["blocks"]),
}
render("all", names)  # the worst order: blocks over collapses
render("far", names, zoom_out=30)

set_verified(first, "severe")
assert blocks.commitChanges(), blocks.commitErrors()
render("edited", ["blocks"])
set_verified(second, "moderate")  # still unsaved while the file is rewritten
subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
assert blocks.commitChanges(), blocks.commitErrors()

_, ids, styles, *_ = blocks.listStylesInDatabase()
document = QDomDocument()
document.setContent(blocks.getStyleFromDatabase(ids[styles.index("blocks by damage rate")])[0])
assert blocks.importNamedStyle(document)[0]
render("rate", ["blocks"])
Path(folder, "qgis.json").write_text(json.dumps(found))
