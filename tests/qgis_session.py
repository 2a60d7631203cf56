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
names = [
    "admin",
    "blocks",
    "buildings",
    "collapses",
    "labels",
    "reference",
    "roads",
    "routes",
    "tiles",
    "unseen",
]
layers = {
    name: core.QgsVectorLayer(f"{folder}/damage.gpkg|layername={name}", name) for name in names
}
blocks, labels = layers["blocks"], {}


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
    labels[name] = [label.labelText for label in job.takeLabelingResults().allLabels()]
    job.renderedImage().save(f"{folder}/{name}.png")
    spots = {f["block_id"]: f.geometry().pointOnSurface().asPoint() for f in blocks.getFeatures()}
    return {
        key: [int(v) for v in settings.mapToPixel().transform(spot)] for key, spot in spots.items()
    }


def set_verified(block_id, value):
    blocks.startEditing()
    (feature,) = blocks.getFeatures(f"block_id = '{block_id}'")
    assert blocks.changeAttributeValue(feature.id(), blocks.fields().indexOf("verified"), value)


def is_editable(name, field):
    layer = layers[name]
    return not layer.editFormConfig().readOnly(layer.fields().indexOf(field))


def legend(name):
    return [rule.label() for rule in layers[name].renderer().rootRule().children()]


def mark_first(name, value, where="TRUE"):
    layer = layers[name]
    layer.startEditing()
    feature = next(layer.getFeatures(where))
    assert layer.changeAttributeValue(feature.id(), layer.fields().indexOf("verified"), value)
    assert layer.commitChanges(), layer.commitErrors()


def draw_site(block_id):
    sites, (block,) = layers["collapses"], blocks.getFeatures(f"block_id = '{block_id}'")
    shape = block.geometry().pointOnSurface().buffer(5, 2)
    shape.convertToMultiType()
    sites.startEditing()
    assert sites.addFeature(core.QgsVectorLayerUtils.createFeature(sites, shape))
    assert sites.commitChanges(), sites.commitErrors()


about = core.QgsVectorLayer(f"{folder}/damage.gpkg|layername=about", "about")
found = {
    "editable": {
        name: [field for field in layer.fields().names() if is_editable(name, field)]
        for name, layer in layers.items()
        if not layer.readOnly()
    },
    "about_is_read_only": about.readOnly(),
    "site_legend": legend("collapses"),
    "building_legend": legend("buildings"),
    "renderers": {name: layer.renderer().type() for name, layer in layers.items()},
    "legend": legend("blocks"),
    "road_legend": legend("roads"),
    "alias": blocks.fields().field("damage_rate").alias(),
    "choices": blocks.fields().field("verified").editorWidgetSetup().config(),
    "styles": blocks.listStylesInDatabase()[2][:2],
    "spots": render("blocks", ["blocks"]),
}
render("all", names)  # the worst order: blocks over collapses
render("hatch_over", ["unseen", "blocks"])
render("hatch_under", ["blocks", "unseen"])
render("sites", ["collapses"])
found["site_labels"] = labels["sites"]
render("buildings", ["buildings"])
render("far", names, zoom_out=30)

set_verified(first, "severe")
assert blocks.commitChanges(), blocks.commitErrors()
render("edited", ["blocks"])
mark_first("collapses", "false", "certainty = 'likely'")
mark_first("buildings", "collapsed", "state = 'no_collapse_seen'")
mark_first("roads", "rubble")
draw_site(first)
render("corrected", ["collapses", "roads"])
set_verified(second, "moderate")  # still unsaved while the file is rewritten
subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
assert blocks.commitChanges(), blocks.commitErrors()

for name, style in [("blocks", "blocks by damage rate"), ("buildings", "buildings by probability")]:
    _, ids, styles, *_ = layers[name].listStylesInDatabase()
    document = QDomDocument()
    document.setContent(layers[name].getStyleFromDatabase(ids[styles.index(style)])[0])
    assert layers[name].importNamedStyle(document)[0]
    render(style.split()[-1], [name])
Path(folder, "qgis.json").write_text(json.dumps(found))
