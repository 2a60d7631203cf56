"""The manual agrees with the code, its links lead somewhere, and the Python API is documented."""

import inspect
import json
import re

import geopandas as gpd
import pytest
from helpers import BUILDINGS, DISTRICTS, ORTHO, REFERENCE, ROADS, ROOT, TOWN, about, layer, run

from geodamage import classes, workflows
from geodamage.damage import calibration, lost_roofs, roads, vote
from geodamage.options import OPTIONS, THRESHOLD
from geodamage.validation.sampling import STRATA
from geodamage.vectors import blocks
from geodamage.workflows.explaining import explain
from geodamage.workflows.training import train
from scripts import column_meanings, make_reference

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
PAGES += [ROOT / "data/README.md", ROOT / "pipelines/README.md"]
PUBLIC = [getattr(workflows, name) for name in workflows.__all__]
FUNCTIONS = [*filter(inspect.isfunction, PUBLIC), workflows.fetch, train, explain]
PYTHON_PAGE = (ROOT / "docs/python.md").read_text("utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_public_function_documents_its_parameters_and_shows_an_example(function):
    arguments, example = inspect.getdoc(function).split("Args:")[1].split("Example::")
    assert re.findall(r"^    (\w+): ", arguments, re.M) == [*inspect.signature(function).parameters]
    assert f"{function.__name__}(" in example and f"{function.__name__}(" in PYTHON_PAGE


def test_the_manual_has_every_argument_of_a_request():
    options = make_reference.options_page()
    missing = [name for name in OPTIONS if f"--{name.replace('_', '-')}" not in options]
    assert [name for name in missing if f"`{name}`" not in PYTHON_PAGE] == []


@pytest.mark.parametrize("page", make_reference.PAGES, ids=lambda page: page.name)
def test_a_reference_page_is_what_the_code_makes(page):
    made = make_reference.PAGES[page]()
    assert page.read_text("utf-8") == made, "Run: python -m scripts.make_reference"


def test_the_described_columns_are_those_of_a_map_with_every_layer(map_town, sample, tmp_path):
    districts = gpd.read_file(DISTRICTS)
    districts.assign(population=100).to_file(people := tmp_path / "people.gpkg")
    districts.set_geometry(districts.representative_point()).to_file(clinics := tmp_path / "c.gpkg")
    inputs = ["--footprints", BUILDINGS, "--reference", REFERENCE, "--sectors", DISTRICTS]
    inputs += ["--population", people, "--facilities", clinics, "--storeys", 3]
    town = map_town(*TOWN, *inputs)
    run("review", town)
    answers = layer(town, "questions")[["question_id"]].assign(collapsed=1)
    answers.to_csv(tmp_path / "answers.csv", index=False)
    reports = layer(town, "collapses")[["site_id"]].head(1).assign(status="assigned")
    reports.to_csv(tmp_path / "radio.csv", index=False)
    run("report", town, "--labels", tmp_path / "answers.csv", "--labels", tmp_path / "radio.csv")
    written = {name: set(columns) for name, columns in about(town)["columns"].items()}
    # Only a map that has shrunk has vanished sites, and only a merged one names its towns.
    west, south, east, north = districts.total_bounds
    box = f"{west},{south},{(west + east) / 2},{north}"
    map_town(ORTHO, "--bbox", box)
    run("merge", town, sample, "-o", tmp_path / "merged")
    for folder in (town, tmp_path / "merged"):
        for name, columns in about(folder)["columns"].items():
            written[name] = written.get(name, set()) | set(columns)

    given = {"admin": DISTRICTS, "roads": ROADS, "buildings": BUILDINGS}
    own = {name: set(gpd.read_file(path, rows=0)) for name, path in given.items()}
    own["reports"] = set(reports)
    undescribed = {
        (name, column)
        for name, columns in written.items()
        for column in columns - column_meanings.described_columns(name) - own.get(name, set())
    }
    assert {pair for pair in undescribed if pair[1] not in ("fid", "geometry")} == set()
    for section in column_meanings.SECTIONS:
        columns = set().union(*(written[name] for name in section.layers or written))
        assert set(" ".join(section.meanings).split()) - columns == set()


def test_the_method_states_the_numbers_of_the_code_and_the_card():
    card = json.loads((ROOT / "geodamage/models/bundled/cct/card.json").read_text("utf-8"))
    cell_m = classes.CELL_M
    statements = [
        *(f"`{name}` {value}" for name, value in card["cover"].items() if name != "learned"),
        f"A piece under {blocks.SLIVER_M2} m²",
        f"A block over {blocks.LARGEST_BLOCK_M2 / 10_000} ha",
        f"read at {card['pixel_m']} m",
        f"a window of {card['input_px']} pixels, or {classes.WINDOW_M:g} m",
        f"each {cell_m:g} m cell",
        f"mean within {calibration.RUBBLE_SPREAD_M} m",
        f"smoothed by {calibration.BUILT_SPREAD_M} m",
        f"rubble within {calibration.SITE_REACH_CELLS * cell_m:g} m",
        f"a collapse is {classes.POSSIBLE_FROM} or more",
        f"`likely` from {classes.LIKELY_FROM}",
        f"starts within {calibration.EDGE_CELLS * cell_m:g} m",
        f"is `collapsed` from {classes.COLLAPSED_FROM}",
        f"`possibly_collapsed` from {classes.POSSIBLY_COLLAPSED_FROM}",
        f"if {roads.BLOCKING_M:g} m of its centre line",
        f"a roof of {lost_roofs.LOST_M2} m²",
        f"`moderate` from {classes.MODERATE_FROM:.0%}",
        f"`severe` above {classes.SEVERE_ABOVE:.0%}",
        f"over {THRESHOLD:.0%} built up",
        f"under {vote.LEAST_SEEN:.0%} seen",
        f"under {vote.SMALLEST_HOUSE_M2} m² of buildings",
        f"up to {STRATA} strata",
    ]
    method = " ".join((ROOT / "docs/method.md").read_text("utf-8").split())
    assert [statement for statement in statements if statement not in method] == []
