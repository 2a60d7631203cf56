"""One algorithm for each job. Its docstring is the help that its dialog shows."""

from __future__ import annotations

import re
from pathlib import Path

from qgis import core
from qgis.core import QgsProcessingContext as Context

from .command import split_words
from .dialog import KINDS, LAYERS, TEXTS, Command, Values, files_parameter, folder_parameter
from .inputs import is_file, raster_of
from .loading import show_fetched, show_images

PIPELINE = "map.toml"
LAST_PIPELINE = "geodamage/last_pipeline"
APPEAL_TEXTS = ("STOREYS", "ORGANISATION", "CONTACT")


class Fetch(Command):
    """Downloads open imagery, roads, footprints and districts for an area, and loads them. This
    needs the internet. Look at the imagery, and then run "Map what was fetched". Fetching into the
    same folder again adds only what is new.
    """

    title = "Fetch imagery, roads and footprints"
    command = "fetch"
    page = ""
    texts = ("OVERTURE",)

    def declare(self) -> None:
        self.addParameter(core.QgsProcessingParameterExtent("EXTENT", "Area"))
        self.addParameter(core.QgsProcessingParameterString("EVENT_DATE", TEXTS["EVENT_DATE"]))
        self.addParameter(folder_parameter("Folder to fill"))
        self.add_choices("WHAT", "Fetch only these")
        label = "Only list the scenes"
        self.addParameter(core.QgsProcessingParameterBoolean("DRY_RUN", label, False))
        label = "Other catalogues: names, URLs or paths, with spaces between them"
        self.add_optional(core.QgsProcessingParameterString("CATALOG", label), advanced=True)

    def arguments(self, values: Values, context: Context) -> list[str]:
        arguments = [f"--output={self.folder}", *self.bbox(values, context)]
        arguments += self.typed(["EVENT_DATE"], values, context)
        arguments += self.choices("WHAT", values, context)
        for catalogue in split_words(self.parameterAsString(values, "CATALOG", context)):
            arguments.append(f"--catalog={catalogue}")
        if self.parameterAsBoolean(values, "DRY_RUN", context):
            arguments.append("--dry-run")
        return arguments

    def show(self, project: core.QgsProject) -> None:
        if (self.folder / PIPELINE).exists():
            core.QgsSettings().setValue(LAST_PIPELINE, str(self.folder / PIPELINE))
        show_fetched(project, self.folder)


class Run(Command):
    """Maps the scenes and layers that Fetch downloaded, with their dates and credits. This needs no
    network. To change an option, edit map.toml in a text editor.
    """

    title = "Map what was fetched"
    command = "run"
    writes_cover = True

    def declare(self) -> None:
        last = core.QgsSettings().value(LAST_PIPELINE, "") or None
        label = f"{PIPELINE} in the fetched folder"
        file = core.QgsProcessingParameterFile
        self.addParameter(file("PIPELINE", label, extension="toml", defaultValue=last))

    def chosen_folder(self, values: Values, context: Context) -> Path:
        self.pipeline = Path(self.parameterAsFile(values, "PIPELINE", context)).resolve()
        if not self.pipeline.is_file():
            raise core.QgsProcessingException(f"{self.pipeline}: no such file. Run Fetch first.")
        # QGIS's Python can be too old to have a reader of TOML.
        text = self.pipeline.read_text("utf-8", "replace")
        output = re.search(r"""^\s*output\s*=\s*(["'])(.+?)\1""", text, re.MULTILINE)
        if not output:
            raise core.QgsProcessingException(
                f'{self.pipeline.name}: names no folder for the map. Add a line output = "damage".'
            )
        return self.pipeline.parent / output[2]

    def arguments(self, values: Values, context: Context) -> list[str]:
        return [str(self.pipeline)]

    def show(self, project: core.QgsProject) -> None:
        show_fetched(project, self.pipeline.parent)
        super().show(project)


class Map(Command):
    """Grades each street block in an image taken after an earthquake, and draws the collapses.
    A class of slight does not mean safe. Mapping into the same folder again keeps your labels,
    and reuses its scenes. A layer that you leave empty is then taken from the last map.
    """

    title = "Map damage"
    command = "map"
    writes_cover = True
    layers = tuple(LAYERS)
    texts = ("TITLE", "EVENT_DATE", "ACQUIRED", "CREDIT", "FOOTPRINT_SHIFT", *APPEAL_TEXTS)

    def declare(self) -> None:
        raster = core.QgsProcessingParameterRasterLayer
        self.addParameter(raster("IMAGE", "Image taken after the earthquake"))
        self.add_layers()
        self.add_base()
        self.add_optional(core.QgsProcessingParameterExtent("EXTENT", "Only this area"))
        self.add_optional(raster("BEFORE", "Image from before the earthquake"))
        self.add_optional(folder_parameter("Output folder, if not beside the image"))
        label = "Reuse nothing from the folder's last map but your labels"
        self.addParameter(core.QgsProcessingParameterBoolean("FORGET", label, False))
        others = core.QgsProcessingParameterMultipleLayers(
            "OTHERS", "Older scenes, for ground that it does not show", KINDS.TypeRaster
        )
        self.add_optional(others, advanced=True)
        self.add_choices("EXPORT", "Also export")

    def take_images(self, values: Values, context: Context) -> None:
        others = self.parameterAsLayerList(values, "OTHERS", context)
        self.images = [self.image("IMAGE", values, context), *others]
        for image in self.images:
            self.take_image(image)
        if values.get("BEFORE"):
            self.take_image(self.image("BEFORE", values, context), "--before=")

    def chosen_folder(self, values: Values, context: Context) -> Path:
        chosen = self.parameterAsFile(values, "FOLDER", context)
        address = raster_of(self.images[0]).address
        if not chosen and not is_file(address):
            raise core.QgsProcessingException("The image is not on this machine. Choose a folder.")
        image = Path(address)
        return Path(chosen) if chosen else image.with_name(f"{image.stem}_damage")

    def ground(self) -> list[core.QgsMapLayer]:
        return self.images

    def arguments(self, values: Values, context: Context) -> list[str]:
        arguments = [f"--output={self.folder}", *self.bbox(values, context)]
        if self.parameterAsBoolean(values, "FORGET", context):
            arguments.append("--forget=all")
        return arguments + self.base(values, context) + self.choices("EXPORT", values, context)

    def show(self, project: core.QgsProject) -> None:
        show_images(project, self.images)
        super().show(project)


class Review(Command):
    """Draws a random sample of outlines to look at. Answer them in review.html or in the layer
    questions, and then run Report for a count of collapsed buildings with its margin of error.
    """

    title = "Review: check the map on a sample"
    command = "review"
    page = "review.html"

    def declare(self) -> None:
        number = core.QgsProcessingParameterNumber
        self.add_last_folder()
        self.addParameter(number("SAMPLE", "Questions", number.Type.Integer, 100))
        label = "The map's image, if it has moved or is online"
        self.add_optional(core.QgsProcessingParameterRasterLayer("IMAGE", label))
        seed = number("SEED", "Seed, to draw a new sample", number.Type.Integer)
        self.add_optional(seed, advanced=True)

    def take_images(self, values: Values, context: Context) -> None:
        if values.get("IMAGE"):
            self.take_image(self.image("IMAGE", values, context), "--image=")

    def arguments(self, values: Values, context: Context) -> list[str]:
        return [str(self.folder), *self.typed(["SAMPLE", "SEED"], values, context)]


class TakesLabels(Command):
    """Runs a command on a finished map, with any files of labels."""

    def declare(self) -> None:
        self.add_last_folder()
        self.add_optional(files_parameter("LABELS", "Files of field reports, answers or labels"))

    def arguments(self, values: Values, context: Context) -> list[str]:
        files = self.files("LABELS", values, context)
        return [str(self.folder), *(f"--labels={file}" for file in files)]


class Refit(TakesLabels):
    """Lets the model learn from your answers and labels, and draws the map anew."""

    title = "Refit: learn from your labels"
    command = "refit"
    writes_cover = True


class Report(TakesLabels):
    """Rebuilds the map, briefing, exports and packs with your edits, your answers and the teams'
    reports. Nothing is regraded. A field report is a row with a site_id, a worksite_id or a
    position, and a label or a status. The layer reports says what became of each row.
    """

    title = "Report: take in field reports and corrections"
    command = "report"
    layers = ("POPULATION", "FACILITIES")
    texts = ("TITLE", *APPEAL_TEXTS)

    def declare(self) -> None:
        super().declare()
        self.add_layers()
        self.add_choices("EXPORT", "Also export")

    def arguments(self, values: Values, context: Context) -> list[str]:
        return super().arguments(values, context) + self.choices("EXPORT", values, context)


class Packs(Command):
    """Writes a printable sheet, a page for a phone and a GPX file for each sector, into the map's
    folder sectors. Sites get worksite ids such as C-6. If you choose no sectors, the last ones are
    used, or else the districts. A pack shows its field reports, which can name people.
    """

    title = "Packs: task the teams by sector"
    command = "report"
    layers = ("SECTORS",)

    def declare(self) -> None:
        self.add_last_folder()
        self.add_layers()
        self.add_base()

    def arguments(self, values: Values, context: Context) -> list[str]:
        return [str(self.folder), "--export=packs", *self.base(values, context)]


class Merge(Command):
    """Joins the maps of several towns or analysts into one, with one ranked list and one table.
    Ground that was mapped twice counts once, from the newer scene. The maps do not change.
    """

    title = "Merge: join several maps"
    command = "merge"
    texts = ("TITLE",)

    def declare(self) -> None:
        self.addParameter(files_parameter("MAPS", "The damage.gpkg of each map, the newest first"))
        self.addParameter(folder_parameter("Output folder"))
        self.add_choices("EXPORT", "Also export")

    def folders_read(self, values: Values, context: Context) -> list[Path]:
        towns = [Path(file).resolve().parent for file in self.files("MAPS", values, context)]
        return [self.folder, *towns]

    def arguments(self, values: Values, context: Context) -> list[str]:
        maps = self.files("MAPS", values, context)
        return [*maps, f"--output={self.folder}", *self.choices("EXPORT", values, context)]


ALGORITHMS = (Fetch, Run, Map, Review, Report, Packs, Refit, Merge)
