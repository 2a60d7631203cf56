"""Run by QGIS's own Python: load the plugin from its zip, and use each algorithm."""

import json
import os
import sys
from pathlib import Path
from zipfile import ZipFile

import qgis.utils
from qgis import core
from qgis.PyQt.QtCore import QEventLoop

folder, sample = map(Path, sys.argv[1:3])
scheduler, server = sys.argv[3:]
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

    pushCommandInfo = pushConsoleInfo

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
found["covers"] = len(project.mapLayersByName("cover"))
found["cover_as_image"] = run("map", IMAGE=loaded("cover").id(), FOLDER=output)
again = {"IMAGE": image.id(), "MORE": "--dry-run"}
found["again"] = run("map", **again)
found["afresh"] = run("map", **again, FORGET=True)

raster_of = sys.modules["geodamage_qgis.inputs"].raster_of
tiles = core.QgsDataSourceUri()
tiles.setParam("type", "mbtiles")
tiles.setParam("url", (folder / "plugin.zip").as_uri())  # only its address is looked at
found["paths"] = [
    raster_of(core.QgsRasterLayer(f"GPKG:{output}/damage.gpkg:image")).address,
    raster_of(core.QgsRasterLayer(bytes(tiles.encodedUri()).decode(), "tiles", "wms")).address,
]

# From an empty project to packs and field reports, by way of a catalogue on disk.
utm = image.crs()
area = core.QgsReferencedRectangle(image.extent(), utm)
project.clear()
sources = {"CATALOG": f'"{folder}/my items.json"', "OVERTURE": str(folder / "release")}
wanted = {"EXTENT": area, "EVENT_DATE": "2023-02-06T01:17Z", "FOLDER": str(folder / "fetched")}
found["listed"] = run("fetch", **sources, **wanted, DRY_RUN=True)
found["fetch"] = run("fetch", **sources, **wanted, WHAT=[0, 1])
pipeline = folder / "fetched/map.toml"
edited = pipeline.read_text().replace('"damage"', '"day 1"')
pipeline.write_text(f'{edited}\n[defaults]\nscheduler = "{scheduler}"\n')
found["run"] = run("run", PIPELINE=str(pipeline))


def assigned(kind, name):
    """Load a file that states the wrong CRS, and mend that as a user would."""
    layer = project.addMapLayer(kind(str(folder / "wrong" / name), f"my {name}"), False)
    layer.setCrs(utm)
    return layer.id()


project.clear()
output = str(folder / "assigned")
found["assigned"] = run(
    "map",
    IMAGE=assigned(core.QgsRasterLayer, "2023-02-08.tif"),
    POPULATION=assigned(core.QgsRasterLayer, "people.tif"),
    ROADS=assigned(core.QgsVectorLayer, "roads.gpkg"),
    FACILITIES=assigned(core.QgsVectorLayer, "school.gpkg"),
    ADMIN=str(sample / "districts.geojson"),
    FOLDER=output,
    ORGANISATION="Civil Defence",
    MORE=f"--scheduler {scheduler}",
)
base = core.QgsReferencedPointXY(area.center(), utm)
found["packs"] = run("packs", FOLDER=output, SECTORS=str(folder / "sectors.gpkg"), BASE=base)
(folder / "radio.csv").write_text("worksite_id,status\nC-1,searching\n")
zones = str(folder / "zones.gpkg")
found["people"] = sum(feature["people"] for feature in loaded("admin").getFeatures())
found["radio"] = run("report", FOLDER=output, LABELS=[str(folder / "radio.csv")], POPULATION=zones)
found["searching"] = [f["worksite_id"] for f in loaded("collapses").getFeatures("status != ''")]
found["styles"] = {
    node.name(): node.layer().renderer().type()
    for node in project.layerTreeRoot().findGroup("assigned").findLayers()
}
found["cover_band"] = loaded("cover").renderer().usesBands()
maps = [f"{output}/damage.gpkg", f"{folder}/fetched/day 1/damage.gpkg"]
found["merge"] = run("merge", MAPS=maps, FOLDER=str(folder / "province"))

# Images that need a secret. From here on, a script notes how the command is started.
project.clear()
settings = sys.modules["processing.core.ProcessingConfig"].ProcessingConfig
settings.setSettingValue("GEODAMAGE_COMMAND", str(folder / "watched"))
online = {"FOLDER": str(folder / "online")}
signed = f"/vsicurl/{server}/bucket/ortho.tif?token=SECRET"
signed = project.addMapLayer(core.QgsRasterLayer(signed, "signed"))
found["signed"] = run("map", IMAGE=signed.id(), **online, MORE="--dry-run")
found["unopened"] = run("map", IMAGE=f"{folder}/gone.tif|credential:AWS_SESSION_TOKEN=SECRET")
if core.Qgis.versionInt() >= 34000:
    login = {
        "AWS_S3_ENDPOINT": server.removeprefix("http://"),
        "AWS_ACCESS_KEY_ID": "me",
        "AWS_SECRET_ACCESS_KEY": "SE/CRET+SECRET=",
        "NOT_A_CREDENTIAL": "1",
    }
    private = "/vsis3/bucket/ortho.tif" + "".join(f"|credential:{k}={v}" for k, v in login.items())
    streets = private.replace("ortho.tif", "roads.geojson")
    found["private"] = run("map", IMAGE=private, ROADS=streets, **online, MORE="--workers 1")
    found["private_review"] = run("review", IMAGE=private, **online, SAMPLE=20)
    other = private.replace("=me", "=you")
    found["two_logins"] = run("map", IMAGE=private, BEFORE=other, **online)

(folder / "not a program").touch()
settings.setSettingValue("GEODAMAGE_COMMAND", str(folder / "not a program"))
found["missing"] = run("report", FOLDER=output)
(folder / "plugin.json").write_text(json.dumps(found))
project.clear()
application.exitQgis()
