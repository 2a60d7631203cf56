"""Real towns on the bundled model, and publishers' files."""

import geopandas as gpd
import pytest
from helpers import classes_at, layer, refusal, run
from imagery_forms import CLOSE, coarser
from pages import check_first_page, page_texts

from geodamage.imagery.opening import open_imagery
from geodamage.imagery.reader import read_pixels
from geodamage.vectors.references import read_grades
from geodamage.vectors.region import Region
from geodamage.vectors.roads import centre_lines, read_roads
from geodamage.vectors.vocabulary import Vocabulary

GRADES = ["slight", "moderate", "severe"]


@pytest.fixture
def map_town(map_town):
    """The tests' own model knows no real town."""
    return lambda *arguments: map_town(*arguments, "--model", "cct")


@pytest.fixture(scope="module")
def antakya(real_data, scheduler, tmp_path_factory):
    town, folder = real_data / "towns/antakya", tmp_path_factory.mktemp("antakya")
    for name in ("ortho", "before"):
        run(
            "map",
            town / f"{name}.tif",
            "--roads",
            town / "roads.gpkg",
            "--model",
            "cct",
            "--scheduler",
            scheduler,
            "-o",
            folder / name,
        )
    return town, folder


def test_destroyed_buildings_are_found_and_the_town_before_is_not_damaged(antakya):
    town, folder = antakya
    collapses = layer(folder / "ortho", "collapses")
    assert (
        gpd.read_file(town / "destroyed.gpkg")
        .to_crs(collapses.crs)
        .dwithin(collapses.union_all(), 10)
        .mean()
        > 0.9
    )
    assert layer(folder / "before").damage.isin(GRADES[1:]).mean() <= 0.02


def test_the_river_the_roundabout_and_the_medians_are_not_graded(antakya):
    blocks = layer(antakya[1] / "ortho")
    river, roundabout = ["N36.2063E36.1617", "N36.2107E36.1620"], ["N36.2087E36.1591"]
    medians = ["N36.2088E36.1535", "N36.2103E36.1611", "N36.2107E36.1601", "N36.2100E36.1619"]
    empty = blocks[blocks.damage == "no_buildings"]
    assert set(empty.index) >= {*river, *roundabout, *medians} and len(empty) <= 9
    assert empty.review[empty.collapses > 0].all()


def assert_no_ruin_is_drawn_as_safe(antakya, map_town, *image):
    """How many blocks keep their very class is a figure of pipelines/model_report.py."""
    town, folder = antakya
    severe = layer(folder / "ortho").query("damage == 'severe'")
    blocks = layer(map_town(*image, "--roads", town / "roads.gpkg"))
    classes = list(classes_at(blocks, severe))
    assert len(severe) > 10 and not set(classes) & {"slight", "no_buildings"}
    assert classes.count("not_assessed") <= len(severe) / 10  # a blank map would pass otherwise


@pytest.mark.parametrize("form", ["eleven_bits_in_sixteen", "web_mercator", "rotated"])
@pytest.mark.slow(but=["web_mercator"])
def test_resampled_and_stretched_forms(antakya, map_town, tmp_path, form):
    image = CLOSE[form](antakya[0] / "ortho.tif", tmp_path)
    assert_no_ruin_is_drawn_as_safe(antakya, map_town, *image)


@pytest.mark.slow
def test_pixels_of_a_metre(antakya, map_town, tmp_path):
    image = coarser(antakya[0] / "ortho.tif", tmp_path / "a.tif", 1)
    assert_no_ruin_is_drawn_as_safe(antakya, map_town, image)


def test_real_cloud_and_no_data_are_not_assessed(real_data, map_town, tmp_path):
    town = real_data / "towns/caraballeda"
    cells = gpd.read_file(town / "reference_cells.gpkg").query("truth in ['cloud', 'outside']")
    cells.to_file(tmp_path / "unseen.gpkg")
    assert (
        layer(map_town(town / "ortho.tif", "--blocks", tmp_path / "unseen.gpkg")).damage.tolist()
        == ["not_assessed"] * 89
    )


@pytest.mark.parametrize(
    ("name", "bands"),
    [
        ("aerial_alpha", None),
        ("aerial_nodata", None),
        ("ms1", (3, 2, 1)),
        ("pan1", None),
        ("pix4d_alpha_nodata", None),
    ],
)
def test_publishers_rasters_read_as_daylight_pictures(real_data, name, bands):
    imagery = open_imagery([real_data / f"formats/rasters/{name}.tif"], bands)
    pixels = read_pixels(imagery, imagery.outline.bounds)
    assert pixels.valid.sum() / 4 == pytest.approx(imagery.outline.area, rel=0.35)
    assert 50 < pixels.rgb[pixels.valid].mean() < 200 and pixels.rgb[pixels.valid].std() > 15


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("rotated", "no CRS"),
        ("inverted_lat", "too coarse"),
        ("rgb1_fake_nir_epsg3857", "too coarse"),
        ("image_missing_nodata", "too coarse"),
        ("ms1", "--bands"),
    ],
)
def test_unfit_rasters_are_refused(real_data, name, cause):
    assert cause in refusal("map", real_data / f"formats/rasters/{name}.tif", "--dry-run")


def test_a_raster_of_one_value_is_not_assessed(real_data, map_town):
    blocks = layer(map_town(real_data / "formats/rasters/RGBA.uint16.tif"))
    assert set(blocks.damage) == {"not_assessed"}


def site_around(longitude, latitude):
    place = gpd.GeoSeries.from_xy([longitude], [latitude], crs=4326)
    crs = place.estimate_utm_crs()
    return Region(crs.to_string(), place.to_crs(crs).buffer(60_000).iloc[0])


@pytest.mark.parametrize(
    ("name", "place", "counts"),
    [
        (
            "copernicus_2016_visso.zip",
            (13.09, 42.93),
            {"intact": 943, "damaged": 24, "destroyed": 21},
        ),
        (
            "copernicus_2023_nurdagi.zip",
            (36.74, 37.18),
            {"intact": 280, "damaged": 26, "possibly_damaged": 11, "destroyed": 4},
        ),
        ("unosat_nippes.shp", (-73.46, 18.38), {"damaged": 73}),
        ("unosat_port_a_piment.shp", (-74.1, 18.25), {"damaged": 41}),
    ],
)
def test_publishers_references(real_data, name, place, counts):
    grades = read_grades(
        real_data / "formats/references" / name,
        "--reference",
        site_around(*place),
        None,
        Vocabulary(),
    )
    assert grades.meaning.value_counts().to_dict() == counts


def test_publishers_roads(real_data):
    copernicus = read_roads(
        real_data / "formats/references/copernicus_2023_nurdagi.zip", site_around(36.74, 37.18)
    )
    assert (len(copernicus), len(centre_lines(copernicus))) == (499, 490)  # less nine railways
    osm = read_roads(real_data / "formats/roads/small_town.osm.pbf", site_around(26.95, 60.53))
    assert osm.highway.notna().all() and 50 < len(centre_lines(osm)) < len(osm)


@pytest.mark.slow
def test_a_citys_first_page_is_one_page_and_agrees_with_its_layers(real_data, map_town, visit):
    town = real_data / "towns/kahramanmaras"
    layers = "--roads", town / "roads.shp", "--admin", town / "admin.geojson"
    folder = map_town(town / "ortho.tif", *layers, "--storeys", 6)
    page = visit(folder / "report.html")
    check_first_page(page, folder)
    assert "Under 1% of the mapped ground" in page.inner_text("#lead")
    assert "no endorsement" in page_texts(page.pdf(prefer_css_page_size=True))[0]
