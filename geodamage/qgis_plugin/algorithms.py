"""One algorithm a command. Each turns its dialog into arguments, and loads the map afterwards."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Dict

from qgis import core
from qgis.core import QgsProcessingContext as Context
from qgis.core import QgsProcessingFeedback as Feedback

from .command import MAKER, find_command, run_command, split_words
from .inputs import image_path, near_images, save_features
from .loading import GEOPACKAGE, check_saved, show_images, show_map

Values = Dict[str, Any]  # by the parameters' names
KINDS = core.QgsProcessing.SourceType
LAST_FOLDER = "geodamage/last_folder"


class Command(core.QgsProcessingAlgorithm):
    """Runs the command that has the class's name."""

    title: str
    page = "report.html"  # offered in the results viewer
    folder: Path

    def name(self) -> str:
        return type(self).__name__.lower()

    def displayName(self) -> str:
        return self.title

    def shortHelpString(self) -> str:
        return " ".join(str(self.__doc__).split())

    def createInstance(self) -> Command:
        return type(self)()

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.declare()
        more = core.QgsProcessingParameterString("MORE", "More options, as on the command line")
        self.add_optional(more, advanced=True)
        self.addOutput(core.QgsProcessingOutputFolder("OUTPUT", "Folder of the map"))
        self.addOutput(core.QgsProcessingOutputHtml("PAGE", self.page))

    def declare(self) -> None:
        """Add the command's own parameters."""
        raise NotImplementedError

    def chosen_folder(self, values: Values, context: Context) -> Path:
        """Return the folder of the map."""
        return Path(self.parameterAsFile(values, "FOLDER", context))

    def arguments(self, values: Values, context: Context, feedback: Feedback) -> list[str]:
        """Return what follows the command's name."""
        raise NotImplementedError

    def prepareAlgorithm(self, values: Values, context: Context, feedback: Feedback) -> bool:
        """Do what needs the project, which only the main thread may touch."""
        self.command = find_command()
        self.folder = self.chosen_folder(values, context).resolve()
        if context.project():
            check_saved(context.project(), self.folder)
        return True

    def processAlgorithm(self, values: Values, context: Context, feedback: Feedback) -> Values:
        more = split_words(self.parameterAsString(values, "MORE", context))
        arguments = [self.name(), *more, *self.arguments(values, context, feedback)]
        run_command(self.command, arguments, feedback)
        return {"OUTPUT": str(self.folder), "PAGE": str(self.folder / self.page)}

    def postProcessAlgorithm(self, context: Context, feedback: Feedback) -> Values:
        if not (self.folder / GEOPACKAGE).exists():  # after --dry-run
            return {}
        core.QgsSettings().setValue(LAST_FOLDER, str(self.folder))
        if context.project():
            self.show(context.project())
        return {}

    def show(self, project: core.QgsProject) -> None:
        show_map(project, self.folder)

    def add_optional(self, parameter: Any, advanced: bool = False) -> None:
        flag = core.QgsProcessingParameterDefinition.Flag
        parameter.setFlags(parameter.flags() | flag.FlagOptional)
        if advanced:
            parameter.setFlags(parameter.flags() | flag.FlagAdvanced)
        self.addParameter(parameter)

    def add_last_folder(self) -> None:
        last = core.QgsSettings().value(LAST_FOLDER, "")
        self.addParameter(_folder_parameter("Folder of the map", last or None))

    def add_exports(self) -> None:
        kinds = core.QgsProcessingParameterEnum("EXPORT", "Also export", MAKER["exports"], True)
        self.add_optional(kinds)

    def exports(self, values: Values, context: Context) -> list[str]:
        chosen = self.parameterAsEnums(values, "EXPORT", context)
        return [f"--export={MAKER['exports'][number]}" for number in chosen]

    def typed(self, names: list[str], values: Values, context: Context) -> list[str]:
        """Return the option of the same name for each of these parameters that is filled in."""
        texts = {name: self.parameterAsString(values, name, context) for name in names}
        return [f"{_flag(name)}={text}" for name, text in texts.items() if text]


class Map(Command):
    """Grades each street block in an image taken after an earthquake, and draws the collapses.
    A class of slight does not mean safe. Mapping into the same folder again keeps your labels,
    and reuses its scenes. A layer that you leave empty is then taken from the last map.
    """

    title = "Map damage"
    LAYERS = (
        ("ROADS", "Roads", [KINDS.TypeVectorLine, KINDS.TypeVectorPolygon]),
        ("ADMIN", "Districts", [KINDS.TypeVectorPolygon]),
        ("FOOTPRINTS", "Building footprints", [KINDS.TypeVectorPolygon]),
        ("BLOCKS", "Your own blocks", [KINDS.TypeVectorPolygon]),
        ("SECTORS", "Sectors that divide the work", [KINDS.TypeVectorPolygon]),
    )
    TEXTS = (
        ("TITLE", "Title: the event and place"),
        ("ACQUIRED", "Date of the image"),
        ("CREDIT", "Whose image it is"),
        ("FOOTPRINT_SHIFT", "Move footprints by EAST,NORTH metres, or 0,0 to leave them"),
        ("BASE", "Where routes start, as LATITUDE,LONGITUDE"),
    )

    def declare(self) -> None:
        raster = core.QgsProcessingParameterRasterLayer
        self.addParameter(raster("IMAGE", "Image taken after the earthquake"))
        for name, label, kinds in self.LAYERS:
            self.add_optional(core.QgsProcessingParameterFeatureSource(name, label, kinds))
        self.add_optional(core.QgsProcessingParameterExtent("EXTENT", "Only this area"))
        self.add_optional(raster("BEFORE", "Image from before the earthquake"))
        self.add_optional(_folder_parameter("Output folder, if not beside the image"))
        label = "Reuse nothing from the folder's last map but your labels"
        self.addParameter(core.QgsProcessingParameterBoolean("FORGET", label, False))
        others = core.QgsProcessingParameterMultipleLayers(
            "OTHERS", "Older scenes, for ground that it does not show", KINDS.TypeRaster
        )
        self.add_optional(others, advanced=True)
        for name, label in self.TEXTS:
            self.add_optional(core.QgsProcessingParameterString(name, label), advanced=True)
        self.add_exports()

    def chosen_folder(self, values: Values, context: Context) -> Path:
        chosen = self.parameterAsFile(values, "FOLDER", context)
        image = Path(image_path(self.images[0]))
        if not chosen and not image.exists():
            raise core.QgsProcessingException("The image is not on this machine. Choose a folder.")
        return Path(chosen) if chosen else image.with_name(f"{image.stem}_damage")

    def prepareAlgorithm(self, values: Values, context: Context, feedback: Feedback) -> bool:
        image = self.parameterAsRasterLayer(values, "IMAGE", context)
        if image is None:
            raise core.QgsProcessingException(self.invalidRasterError(values, "IMAGE"))
        self.images = [image, *self.parameterAsLayerList(values, "OTHERS", context)]
        self.image_arguments = [image_path(image) for image in self.images]
        if values.get("BEFORE"):
            before = self.parameterAsRasterLayer(values, "BEFORE", context)
            if before is None:
                raise core.QgsProcessingException(self.invalidRasterError(values, "BEFORE"))
            self.image_arguments.append(f"--before={image_path(before)}")
        self.sources = {}
        for name in (name for name, *_ in self.LAYERS if values.get(name)):
            source = self.parameterAsSource(values, name, context)
            if source is None:
                raise core.QgsProcessingException(self.invalidSourceError(values, name))
            whole = name in ("BLOCKS", "SECTORS")  # every one of them comes back, seen or not
            request = (
                core.QgsFeatureRequest() if whole else near_images(self.images, source, context)
            )
            self.sources[name] = source, request
        return super().prepareAlgorithm(values, context, feedback)

    def arguments(self, values: Values, context: Context, feedback: Feedback) -> list[str]:
        arguments = [*self.image_arguments, f"--output={self.folder}"]
        for name, (source, request) in self.sources.items():
            arguments.append(f"{_flag(name)}={save_features(source, request, context, feedback)}")
        if values.get("EXTENT"):
            degrees = core.QgsCoordinateReferenceSystem("EPSG:4326")
            box = self.parameterAsExtent(values, "EXTENT", context, degrees)
            edges = box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()
            arguments.append(f"--bbox={','.join(map(str, edges))}")
        if self.parameterAsBoolean(values, "FORGET", context):
            arguments.append("--forget=all")
        texts = self.typed([name for name, _ in self.TEXTS], values, context)
        return arguments + texts + self.exports(values, context)

    def show(self, project: core.QgsProject) -> None:
        show_images(project, self.images)
        super().show(project)


class Review(Command):
    """Draws a random sample of outlines to look at. Answer them in review.html or in the layer
    questions, and then run Report for a count of collapsed buildings with its margin of error.
    """

    title = "Review: check the map on a sample"
    page = "review.html"

    def declare(self) -> None:
        number = core.QgsProcessingParameterNumber
        self.add_last_folder()
        self.addParameter(number("SAMPLE", "Questions", number.Type.Integer, 100))
        seed = number("SEED", "Seed, to draw a new sample", number.Type.Integer)
        self.add_optional(seed, advanced=True)

    def arguments(self, values: Values, context: Context, feedback: Feedback) -> list[str]:
        return [str(self.folder), *self.typed(["SAMPLE", "SEED"], values, context)]


class TakesLabels(Command):
    """Runs a command on a finished map, with any files of labels."""

    def declare(self) -> None:
        self.add_last_folder()
        label = "Files of answers or labels"
        self.add_optional(
            core.QgsProcessingParameterMultipleLayers("LABELS", label, KINDS.TypeFile)
        )

    def arguments(self, values: Values, context: Context, feedback: Feedback) -> list[str]:
        files = self.parameterAsFileList(values, "LABELS", context)
        return [str(self.folder), *(f"--labels={file}" for file in files if file)]


class Refit(TakesLabels):
    """Lets the model learn from your answers and labels, and draws the map anew."""

    title = "Refit: learn from your labels"


class Report(TakesLabels):
    """Rebuilds the map, briefing and exports with your edits and answers. Nothing is regraded."""

    title = "Report: take in your corrections"

    def declare(self) -> None:
        super().declare()
        self.add_exports()

    def arguments(self, values: Values, context: Context, feedback: Feedback) -> list[str]:
        return super().arguments(values, context, feedback) + self.exports(values, context)


def _folder_parameter(label: str, default: str | None = None) -> Any:
    """Not a destination, whose default is a temporary folder: labels would go when QGIS closes."""
    file = core.QgsProcessingParameterFile
    return file("FOLDER", label, file.Behavior.Folder, defaultValue=default)


def _flag(name: str) -> str:
    return f"--{name.lower().replace('_', '-')}"
