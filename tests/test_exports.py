"""Files for field teams, reopened by other programs' readers."""

import shutil
from dataclasses import replace
from io import BytesIO
from itertools import combinations
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from fontTools.ttLib import TTFont
from helpers import about, edit, layer, refusal, run
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.font_manager import findfont
from pypdf import PdfReader
from pypdfium2 import PdfDocument
from pyproj import Transformer

from geodamage.errors import InputError
from geodamage.outputs.exports import export_files
from geodamage.outputs.wall_map import page
from geodamage.outputs.wall_map.ground import draw_ground
from geodamage.outputs.wall_map.lettering import draw_names
from geodamage.outputs.wall_map.page import FRAME, Page
from geodamage.outputs.wall_map.sheets import sheets_of
from geodamage.project.folder import Project
from geodamage.project.summary import summarise
from geodamage.workflows import Request, report
from geodamage.workflows.publishing import publish

KINDS = ["geojson", "kml", "gpx", "csv", "shp", "pdf"]
TITLE, CREDIT = "Şile <quake> & $x$\x0c 2031", "© Provider " + "ğ" * 150
STREET = "=Çarşı\x0b<b> & "  # before each name


@pytest.fixture(scope="module")
def town(sample, tmp_path_factory):
    """The sample with odd names, the largest site false and the smallest confirmed."""
    folder = shutil.copytree(sample, tmp_path_factory.mktemp("exports") / "out")
    sizes = layer(folder, "collapses").set_index("site_id").area_m2
    for site_id, word in [(sizes.idxmax(), "false"), (sizes.idxmin(), "confirmed")]:
        edit(folder, "UPDATE collapses SET verified = ? WHERE site_id = ?", word, site_id)
    (folder / "blocks.csv").write_text("my own labels")
    with Project.open(folder) as (output, results):
        words = replace(results.about, title=TITLE)
        scenes = results.scenes.assign(credit=CREDIT, acquired="8 Feb 2031")
        roads = results.roads.assign(name=STREET + results.roads.name)
        results = replace(results, about=words, roads=roads, scenes=scenes)
        shown = publish(output, results, None, exports=KINDS)
    return folder, summarise(shown)


@pytest.fixture(scope="module")
def sites(town):
    found = layer(town[0], "collapses").dropna(subset="rank").sort_values("rank")
    assert set(found.verified.dropna()) == {"confirmed"}
    return found


@pytest.mark.parametrize("suffix", ["geojson", "csv", "shp.zip"])
def test_tables_list_the_sites_in_order(town, sites, suffix):
    path = town[0] / f"collapses.{suffix}"
    found = pd.read_csv(path) if suffix == "csv" else gpd.read_file(path)
    same = ["site_id", "rank", "area_m2", "latitude", "longitude", "unit", "reached"]
    assert found[same].to_numpy().tolist() == sites[same].to_numpy().tolist()
    assert found.street.str.startswith("'=Çarşı" if suffix == "csv" else "=Çarşı").all()
    assert found.image.str.contains("8 Feb 2031 · © Provider ğ").all()
    roads = gpd.read_file(town[0] / f"road_access.{suffix}")
    assert sorted(roads.access) == sorted(layer(town[0], "roads").access)
    if suffix != "csv":
        assert found.to_crs(sites.crs).area.tolist() == pytest.approx(list(sites.area), rel=1e-2)


def test_gpx_has_a_waypoint_on_each_site(town, sites):
    found = gpd.read_file(town[0] / "collapses.gpx", layer="waypoints").to_crs(sites.crs)
    assert found.name.tolist() == sites.site_id.tolist()
    assert found.dwithin(sites.geometry, 0.2, align=False).all()
    (confirmed,) = sites[sites.verified == "confirmed"].itertuples()
    desc = found.set_index("name").desc[confirmed.site_id]
    assert desc.startswith(f"#{confirmed.rank:.0f}, confirmed, ") and "near =Çarşı <b> & " in desc
    assert found.desc.str.contains("no clear road").tolist() == sites.reached.eq(False).tolist()


def test_kml_is_sound_with_distinct_names_and_a_point_on_each_site(town, sites):
    for path in town[0].glob("*.kml"):
        document = ElementTree.parse(path)
        names = [name.text for name in document.findall(".//{*}Placemark/{*}name")]
        assert len(set(names)) == len(names) > 0
        styles = {f"#{style.get('id')}" for style in document.findall(".//{*}Style")}
        assert {used.text for used in document.findall(".//{*}styleUrl")} <= styles
    path = town[0] / "collapses.kml"
    assert len(ElementTree.parse(path).findall(".//{*}Placemark/{*}Point")) == len(sites)
    points = gpd.read_file(path, layer="collapses").to_crs(sites.crs)
    assert points.dwithin(sites.geometry, 0.2, align=False).all()


def test_rounding_folds_no_polygon(town):
    x, y = town[1].sites.total_bounds[:2]
    square = shapely.box(x, y, x + 20, y + 20)
    hairs = [shapely.box(x, y + rise, x + 40, y + rise + 0.001) for rise in np.linspace(1, 2, 9)]
    shapes = [*shapely.union(square, hairs), shapely.box(x, y, x + 0.001, y + 0.001)]
    sites = (
        town[1]
        .sites.iloc[[0] * len(shapes)]
        .reset_index(drop=True)
        .set_geometry(shapes, crs=town[1].sites.crs)
    )
    files = export_files("geojson", replace(town[1], sites=sites), [])
    found = gpd.read_file(BytesIO(files["collapses.geojson"]))
    assert found.is_valid.all() and not found.is_empty.any()
    assert found.to_crs(sites.crs).area.tolist() == pytest.approx(list(sites.area), abs=1)


@pytest.mark.parametrize("suffix", ["kml", "geojson", "csv", "shp.zip"])
def test_the_models_classes_in_an_export_pass_for_no_labels(town, suffix):
    said = refusal("report", town[0], "--labels", town[0] / f"blocks.{suffix}")
    assert "verified" in said


def test_the_wall_map_is_a3_and_says_all_that_it_must(town, sites):
    (page,) = PdfReader(town[0] / "wall_map.pdf").pages
    assert [round(side * 25.4 / 72) for side in page.mediabox.upper_right] == [420, 297]
    # As Chromium's viewer searches it. pypdf parts a tilted word wherever it is kerned.
    (viewed,) = PdfDocument(town[0] / "wall_map.pdf")
    text = " ".join(viewed.get_textpage().get_text_range().split())
    for words in (
        *("Şile <quake> & $x$ 2031", "8 Feb 2031", "© Provider", "Not field validated", "on A3"),
        *("Slight, with a collapse or much damage", "Slight: no collapse seen"),
        "Rubble on the road",
        *("=Çarşı <b> & Mill Street", "°N", "°E"),
    ):
        assert words in text
    assert all(text.count(site_id) >= 2 for site_id in sites.site_id[:10])  # map and table
    (false,) = set(layer(town[0], "collapses").site_id) - set(sites.site_id)
    assert false not in text


def test_letters_that_the_own_font_lacks_come_from_the_machines(
    town, tmp_path, monkeypatch, caplog
):
    about = replace(town[1].about, title="輪島")
    summary = replace(town[1], about=about, sites=town[1].sites[:1], roads=town[1].roads[:0])
    monkeypatch.setattr(page, "_installed", list)
    export_files("pdf", summary, [])
    assert "no font on this machine has the letters of '輪島" in caplog.text
    caplog.clear()

    font = TTFont(findfont(page.FONT))
    for table in font["cmap"].tables:
        table.cmap |= dict.fromkeys(map(ord, "輪島"), "A") if table.isUnicode() else {}
    for record in font["name"].names:
        record.string = "Local"
    font.save(tmp_path / "local.ttf")
    (tmp_path / "damaged.ttf").write_text("no font")
    monkeypatch.setattr(page, "_installed", lambda: sorted(map(str, tmp_path.iterdir())))
    pdf = export_files("pdf", summary, [])["wall_map.pdf"]
    assert not caplog.text and b"+Local" in pdf


def test_the_grid_is_true_and_crowded_ids_stay_apart(town):
    summary = town[1]
    crowd = pd.concat([summary.sites.assign(geometry=summary.sites.translate(x)) for x in (0, 9)])
    summary = replace(summary, sites=crowd.reset_index(drop=True))
    (sheet,), page = sheets_of(summary, []), Page()
    draw_ground(page, sheet, summary, [])
    to_degrees = Transformer.from_crs(crowd.crs, 4326, always_xy=True)
    for text in page.axes.texts:
        x, y = np.subtract(text.get_position(), FRAME[:2]) * sheet.metres + sheet.bounds[:2]
        true = to_degrees.transform(x, y)["EN".index(text.get_text()[-1])]
        assert float(text.get_text()[:-2]) == pytest.approx(true, abs=1e-5)
    assert len(page.axes.texts) >= 8

    assert draw_names(page, sheet, summary).named.mean() > 0.9
    renderer, ids = FigureCanvasAgg(page.figure).get_renderer(), set(crowd.site_id)
    boxes = [t.get_window_extent(renderer) for t in page.axes.texts if t.get_text() in ids]
    assert not any(one.padded(-1).overlaps(other) for one, other in combinations(boxes, 2))


def test_a_large_area_gets_sheets_of_its_first_sites(town):
    def enlarged(features):
        return features.set_geometry(features.scale(8, 8, origin=(0, 0)))

    summary = replace(town[1], blocks=enlarged(town[1].blocks), sites=enlarged(town[1].sites))
    whole, *details = sheets_of(summary, [])
    assert not whole.legible and details and all(sheet.legible for sheet in details)
    first = summary.sites.representative_point().iloc[0]
    assert first.within(shapely.box(*details[0].bounds))


@pytest.mark.parametrize("kind", KINDS)
def test_a_map_with_no_sites_or_roads_is_exported(town, kind):
    summary = replace(town[1], sites=town[1].sites[:0], roads=town[1].roads[:0])
    names = {name.split(".")[0] for name in export_files(kind, summary, [])}
    assert names & {"collapses", "wall_map"} and "road_access" not in names


def test_later_commands_keep_the_title_and_the_exports_that_are_left(town, tmp_path):
    folder = shutil.copytree(town[0], tmp_path / "out")
    assert (folder / "own1_blocks.csv").read_text() == "my own labels"
    for path in [folder / "wall_map.pdf", *folder.glob("*.kml")]:
        path.unlink()
    edit(folder, "UPDATE collapses SET verified = 'false'")
    run("report", folder)
    assert about(folder)["title"] == TITLE and not list(folder.glob("*.pdf"))
    assert pd.read_csv(folder / "collapses.csv").empty
    assert gpd.read_file(folder / "collapses.shp.zip").empty

    (folder / "blocks.kml").write_text("my own blocks")
    run("report", folder, "--title", "Second")
    assert (folder / "blocks.kml").read_text() == "my own blocks"
    assert set(pd.read_csv(folder / "blocks.csv").title) == {"Second"}


def test_a_misspelt_choice_is_refused_in_python_too(town):
    for name, word in [("export", "KML"), ("rules", "Paper"), ("device", "gpu")]:
        with pytest.raises(InputError, match=f"{name}='{word}': give one of"):
            Request("ortho.tif", **{name: word})
    with pytest.raises(InputError, match="export='shapefile'"):
        report(town[0], export=["kml", "shapefile"])
