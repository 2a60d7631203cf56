"""Run by QGIS's own Python: load the plugin from its zip, and use each algorithm."""

import json
import os
import sys
from pathlib import Path
from zipfile import ZipFile

import qgis.utils
from qgis import core
from qgis.PyQt.QtCore import QEventLoop

folder, sample = map(Path, sys.argv[1:])
application = core.QgsApplication([], False)
application.initQgis()
plugins = [str(folder / "plugins"), f"{application.pkgDataPath()}/python/plugins"]
ZipFile(folder / "plugin.zip").extractall(plugins[0])
sys.path += plugins
qgis.utils.plugin_paths = plugins
qgis.utils.updateAvailablePlugins()
assert qgis.utils.loadPlugin("geodamage_qgis")
assert qgis.utils.startProcessingPlugin("geodamage_qgis")
project = core.QgsProject.instance()

# What QGIS on Windows hands down. Either of the first two alone stops another Python.
os.environ.update(PYTHONHOME="/usr", PYTHONPATH=str(Path(qgis.__file__).parents[1]))
os.environ.update(PYTHONIOENCODING="cp1252")


class Feedback(core.QgsProcessingFeedback):
    def __init__(self):
        super().__init__()
        self.lines, self.errors = [], []

    def pushConsoleInfo(self, line):
        self.lines.append(line)

    def reportError(self, error, fatalError=False):
        self.errors.append(error)


def run(name, cancel=False, **values):
    """Run an algorithm in the background, as its dialog does."""
    context, feedback, loop = core.QgsProcessingContext(), Feedback(), QEventLoop()
    context.setProject(project)
    if cancel:
        feedback.progressChanged.connect(feedback.cancel)
    algorithm = application.processingRegistry().algorithmById(f"geodamage:{name}")
    task = core.QgsProcessingAlgRunnerTask(algorithm, values, context, feedback)
    outcome = {}
    if not task.isCanceled():  # as it is when the algorithm refuses at once
        task.executed.connect(lambda ok, results: (outcome.update(results), loop.quit()))
        application.taskManager().addTask(task)
        loop.exec()
    said = {"log": "\n".join(feedback.lines), "errors": feedback.errors}
    return outcome | said | {"progress": feedback.progress(), "tree": tree(project.layerTreeRoot())}


def tree(group):
    """List the ticked layers from the top down, each with its renderer."""
    shown = [node.layer() for node in group.findLayers() if node.isVisible()]
    return [[layer.name(), layer.renderer().type()] for layer in shown]


def loaded(name):
    (layer,) = project.mapLayersByName(name)
    return layer


image = project.addMapLayer(core.QgsRasterLayer(str(folder / "şehir 1.tif"), "image"))
roads = core.QgsVectorLayer(str(sample / "roads.geojson"), "Yollar: ağır/2")
roads = project.addMapLayer(roads.materialize(core.QgsFeatureRequest()), False)  # in memory
districts = project.addMapLayer(core.QgsVectorLayer(str(sample / "districts.geojson")), False)
districts.selectByExpression("name = 'Old Town'")
selected = core.QgsProcessingFeatureSourceDefinition(districts.id(), True)
north = image.extent()
north.setYMinimum(north.center().y())
town = {"IMAGE": image.id(), "ROADS": roads.id(), "ADMIN": selected}
found = {
    "refused": run("map", IMAGE=image.id(), MORE='--model "çok ağır"'),
    "shifted": run("map", IMAGE=image.id(), FOOTPRINT_SHIFT="-5000,0"),
    "cancelled": run("map", cancel=True, IMAGE=image.id(), FOLDER=str(folder / "cancelled")),
    "map": run("map", **town, EXTENT=core.QgsReferencedRectangle(north, image.crs()), CREDIT="-ğ"),
}

output, blocks = found["map"]["OUTPUT"], loaded("blocks")
blocks.startEditing()
edited, listed, *_ = blocks.getFeatures("damage = 'slight'")
blocks.changeAttributeValue(edited.id(), blocks.fields().indexOf("verified"), "severe")
found["unsaved"] = run("report", FOLDER=output)
assert blocks.commitChanges(), blocks.commitErrors()
(folder / "visits.csv").write_text(f"block_id,damage\n{listed['block_id']},moderate\n")
found["report"] = run("report", FOLDER=output, LABELS=[str(folder / "visits.csv")], EXPORT=[0])
found["verified"] = sorted(f["verified"] for f in blocks.getFeatures("verified IS NOT NULL"))
found["review"] = run("review", FOLDER=output, SAMPLE=20)
found["refit"] = run("refit", FOLDER=output)
again = {"IMAGE": image.id(), "MORE": "--dry-run"}
found["again"] = run("map", **again)
found["afresh"] = run("map", **again, FORGET=True)

image_path = sys.modules["geodamage_qgis.inputs"].image_path
tiles = core.QgsDataSourceUri()
tiles.setParam("type", "mbtiles")
tiles.setParam("url", (folder / "plugin.zip").as_uri())  # only its address is looked at
found["paths"] = [
    image_path(core.QgsRasterLayer(f"GPKG:{output}/damage.gpkg:image")),
    image_path(core.QgsRasterLayer(bytes(tiles.encodedUri()).decode(), "tiles", "wms")),
]

settings = sys.modules["processing.core.ProcessingConfig"].ProcessingConfig
(folder / "not a program").touch()
settings.setSettingValue("GEODAMAGE_COMMAND", str(folder / "not a program"))
found["missing"] = run("report", FOLDER=output)
(folder / "plugin.json").write_text(json.dumps(found))
project.clear()
application.exitQgis()
