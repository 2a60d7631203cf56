"""What all algorithms share: from a dialog's values to a command, and from its files to layers."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Dict, Sequence

from qgis import core
from qgis.core import QgsProcessingContext as Context
from qgis.core import QgsProcessingFeedback as Feedback

from .command import MAKER, find_command, run_command, split_words
from .inputs import (
    Features,
    Raster,
    credentials_of,
    near,
    public_name,
    raster_file,
    raster_of,
    save_features,
)
from .loading import GEOPACKAGE, check_not_cover, check_saved, close_cover, show_map

Values = Dict[str, Any]  # by the parameters' names
KINDS = core.QgsProcessing.SourceType
DEGREES = "EPSG:4326"
LAST_FOLDER = "geodamage/last_folder"
# A parameter has the name of its option.
LAYERS = {
    "ROADS": ("Roads", [KINDS.TypeVectorLine, KINDS.TypeVectorPolygon]),
    "ADMIN": ("Districts", [KINDS.TypeVectorPolygon]),
    "FOOTPRINTS": ("Building footprints", [KINDS.TypeVectorPolygon]),
    "BLOCKS": ("Your own blocks", [KINDS.TypeVectorPolygon]),
    "SECTORS": ("Sectors that divide the work", [KINDS.TypeVectorPolygon]),
    "POPULATION": ("Population", [KINDS.TypeRaster, KINDS.TypeVectorPolygon]),
    "FACILITIES": ("Hospitals and schools", [KINDS.TypeVectorPoint, KINDS.TypeVectorPolygon]),
}
WHOLE_LAYERS = ("BLOCKS", "SECTORS")  # every one of them comes back, seen or not
TEXTS = {
    "TITLE": "Title: the event and place",
    "EVENT_DATE": "When the earthquake struck, as 2023-02-06T01:17Z",
    "ACQUIRED": "Date of the image",
    "CREDIT": "Whose image it is",
    "FOOTPRINT_SHIFT": "Move footprints by EAST,NORTH metres, or 0,0 to leave them",
    "STOREYS": "Storeys of a usual building, for the debris",
    "ORGANISATION": "Who publishes the briefing",
    "CONTACT": "Where readers can ask",
    "OVERTURE": "A copy of Overture Maps, as a folder or URL",
}


class Command(core.QgsProcessingAlgorithm):
    """Runs one geodamage command. A subclass declares the dialog and gives the arguments."""

    title: str
    command: str
    page = "report.html"  # offered in the results viewer
    writes_cover = False
    layers: Sequence[str] = ()  # of LAYERS
    texts: Sequence[str] = ()  # of TEXTS, under Advanced Parameters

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
        for name in self.texts:
            self.add_optional(core.QgsProcessingParameterString(name, TEXTS[name]), advanced=True)
        more = core.QgsProcessingParameterString("MORE", "More options, as on the command line")
        self.add_optional(more, advanced=True)
        self.addOutput(core.QgsProcessingOutputFolder("OUTPUT", "Folder"))
        if self.page:
            self.addOutput(core.QgsProcessingOutputHtml("PAGE", self.page))

    def prepareAlgorithm(self, values: Values, context: Context, feedback: Feedback) -> bool:
        """Do what needs the project, which only the main thread may touch."""
        self.program = find_command()
        self.rasters: list[tuple[str, Raster]] = []  # each with what goes before its path
        self.features: dict[str, Features] = {}
        self.take_images(values, context)
        self.folder = self.chosen_folder(values, context).resolve()
        for name in filter(values.get, self.layers):
            self.take_layer(name, values, context)
        self.credentials = credentials_of([raster for _, raster in self.rasters])
        if context.project():
            for folder in self.folders_read(values, context):
                check_saved(context.project(), folder)
            if self.writes_cover:
                close_cover(context.project(), self.folder)
        return True

    def processAlgorithm(self, values: Values, context: Context, feedback: Feedback) -> Values:
        arguments = split_words(self.parameterAsString(values, "MORE", context))
        arguments += self.arguments(values, context)
        arguments += self.typed(self.texts, values, context)
        for prefix, raster in self.rasters:
            arguments.append(prefix + raster_file(raster, self.folder))
        for name, features in self.features.items():
            arguments.append(f"{flag(name)}={save_features(features, context, feedback)}")
        run_command(self.program, self.command, arguments, self.credentials, feedback)
        page = {"PAGE": str(self.folder / self.page)} if self.page else {}
        return {"OUTPUT": str(self.folder), **page}

    def postProcessAlgorithm(self, context: Context, feedback: Feedback) -> Values:
        if (self.folder / GEOPACKAGE).exists():  # not after --dry-run
            core.QgsSettings().setValue(LAST_FOLDER, str(self.folder))
        if context.project():
            self.show(context.project())
        return {}

    # What a subclass can change.

    def declare(self) -> None:
        """Add the command's own parameters."""
        raise NotImplementedError

    def take_images(self, values: Values, context: Context) -> None:
        """Add the chosen images to `rasters`."""

    def chosen_folder(self, values: Values, context: Context) -> Path:
        """Return the folder that the command writes."""
        return Path(self.parameterAsFile(values, "FOLDER", context))

    def folders_read(self, values: Values, context: Context) -> list[Path]:
        """Return the folders whose labels the command reads."""
        return [self.folder]

    def ground(self) -> list[core.QgsMapLayer]:
        """Return layers that span the map."""
        return [core.QgsVectorLayer(f"{self.folder / GEOPACKAGE}|layername=blocks")]

    def arguments(self, values: Values, context: Context) -> list[str]:
        """Return the arguments, but for those of layers and texts."""
        return [str(self.folder)]

    def show(self, project: core.QgsProject) -> None:
        """Load what the command wrote."""
        show_map(project, self.folder)

    # Parameters that several dialogs have.

    def add_optional(self, parameter: Any, advanced: bool = False) -> None:
        flags = core.QgsProcessingParameterDefinition.Flag
        parameter.setFlags(parameter.flags() | flags.FlagOptional)
        if advanced:
            parameter.setFlags(parameter.flags() | flags.FlagAdvanced)
        self.addParameter(parameter)

    def add_last_folder(self) -> None:
        last = core.QgsSettings().value(LAST_FOLDER, "")
        self.addParameter(folder_parameter("Folder of the map", last or None))

    def add_layers(self) -> None:
        for name in self.layers:
            label, kinds = LAYERS[name]
            if KINDS.TypeRaster in kinds:
                self.add_optional(core.QgsProcessingParameterMapLayer(name, label, types=kinds))
            else:
                self.add_optional(core.QgsProcessingParameterFeatureSource(name, label, kinds))

    def take_layer(self, name: str, values: Values, context: Context) -> None:
        layer = self.parameterAsLayer(values, name, context)  # None for a selection
        if isinstance(layer, core.QgsRasterLayer):
            self.rasters.append((f"{flag(name)}=", raster_of(layer, as_geotiff=True)))
            return
        source = self.opened(name, self.parameterAsSource(values, name, context))
        whole = name in WHOLE_LAYERS
        request = core.QgsFeatureRequest() if whole else near(self.ground(), source, context)
        label = source.sourceName() if layer is None else public_name(layer)
        self.features[name] = Features(label or "layer", source, request)

    def image(self, name: str, values: Values, context: Context) -> core.QgsRasterLayer:
        return self.opened(name, self.parameterAsRasterLayer(values, name, context))

    def take_image(self, layer: core.QgsRasterLayer, prefix: str = "") -> None:
        check_not_cover(layer)
        self.rasters.append((prefix, raster_of(layer)))

    def opened(self, name: str, layer: Any) -> Any:
        """Refuse a layer that did not open. QGIS's own message would quote its credentials."""
        if layer is None:
            label = self.parameterDefinition(name).description()
            raise core.QgsProcessingException(
                f"{label}: cannot be opened. Check that QGIS can show it."
            )
        return layer

    def add_base(self) -> None:
        self.add_optional(core.QgsProcessingParameterPoint("BASE", "Where the teams' routes start"))

    def base(self, values: Values, context: Context) -> list[str]:
        if not values.get("BASE"):
            return []
        degrees = core.QgsCoordinateReferenceSystem(DEGREES)
        point = self.parameterAsPoint(values, "BASE", context, degrees)
        return [f"--base={point.y()},{point.x()}"]

    def bbox(self, values: Values, context: Context) -> list[str]:
        if not values.get("EXTENT"):
            return []
        degrees = core.QgsCoordinateReferenceSystem(DEGREES)
        box = self.parameterAsExtent(values, "EXTENT", context, degrees)
        return [f"--bbox={box.xMinimum()},{box.yMinimum()},{box.xMaximum()},{box.yMaximum()}"]

    def add_choices(self, name: str, label: str) -> None:
        self.add_optional(core.QgsProcessingParameterEnum(name, label, MAKER[name.lower()], True))

    def choices(self, name: str, values: Values, context: Context) -> list[str]:
        chosen = self.parameterAsEnums(values, name, context)
        return [f"{flag(name)}={MAKER[name.lower()][number]}" for number in chosen]

    def files(self, name: str, values: Values, context: Context) -> list[str]:
        return list(filter(None, self.parameterAsFileList(values, name, context)))

    def typed(self, names: Sequence[str], values: Values, context: Context) -> list[str]:
        """Return the option of the same name for each of these parameters that is filled in."""
        texts = {name: self.parameterAsString(values, name, context) for name in names}
        return [f"{flag(name)}={text}" for name, text in texts.items() if text]


def folder_parameter(label: str, default: str | None = None) -> Any:
    """Not a destination, whose default is a temporary folder: labels would go when QGIS closes."""
    file = core.QgsProcessingParameterFile
    return file("FOLDER", label, file.Behavior.Folder, defaultValue=default)


def files_parameter(name: str, label: str) -> Any:
    """Return a parameter that takes several files."""
    return core.QgsProcessingParameterMultipleLayers(name, label, KINDS.TypeFile)


def flag(name: str) -> str:
    """Return the option that has a parameter's name."""
    return f"--{name.lower().replace('_', '-')}"
