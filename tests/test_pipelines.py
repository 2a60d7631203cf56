"""Pipeline files that map."""

import re
import shutil

import geopandas as gpd
import pytest
from helpers import (
    ROOT,
    about,
    invoke,
    layer,
    refusal,
    run,
)


def test_a_batch_goes_on_past_a_failure(scheduler, clean, tmp_path):
    shutil.copytree(ROOT / "data/sample", tmp_path / "town")
    (pipeline := tmp_path / "batch.toml").write_text(
        f'[defaults]\nscheduler = "{scheduler}"\nroads = "town/roads.geojson"\nacquired = '
        '2023-02-08\nbefore = "absent.tif"\n'
        '[[map]]\nimages = "absent.tif"\n'
        '[[map]]\nimages = ["town/ortho.tif"]\nadmin = "town/districts.geojson"\nbefore = ""\n'
    )
    result = invoke("run", pipeline)
    assert result.exit_code == 1 and "absent.tif: no such file" in result.stderr
    assert re.search(r"absent_damage +failed.*\n *ortho_damage +done +48", result.stdout)
    assert layer(tmp_path / "ortho_damage").damage.equals(clean.damage)
    assert about(tmp_path / "ortho_damage")["acquired"] == "2023-02-08"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[map]]\nimages = "a.tif"\nraods = "r.shp"', "map.1.raods: no such key"),
        ('[[map]]\nimage = "a.tif"', "map.1.image: no such key"),
        (
            '[[map]]\nimages = "a/x.tif"\n[[map]]\nimages = "b/x.tif"',
            "2 maps would be written to x_damage",
        ),
        ('[[maps]]\nimages = "a.tif"', "holds maps"),
        ('format = 3\n[[map]]\nimages = "a.tif"', "later geodamage"),
        ('[[map]]\nimages = "C:\\data\\a.tif"', "single quotes"),
        (
            '[train]\ndatasets = ["a"]\noutput = "b"\n[train.fit]\nepoch = 3',
            "train.fit.epoch: no such key",
        ),
    ],
)
def test_a_wrong_pipeline_is_named(tmp_path, text, cause):
    (tmp_path / "x.toml").write_text(text)
    assert cause in refusal("run", tmp_path / "x.toml")


def test_the_papers_rules(scheduler, tmp_path):
    shutil.copytree(ROOT / "data/sample", tmp_path / "data/sample")
    (tmp_path / "pipelines").mkdir()
    text = (ROOT / "pipelines/paper.toml").read_text() + f'scheduler = "{scheduler}"\n'
    (tmp_path / "pipelines/paper.toml").write_text(
        text.replace("threshold = 0.5", "threshold = 0.4")
    )
    run("run", tmp_path / "pipelines/paper.toml")
    tiles, blocks = (layer(tmp_path / "paper_damage", name) for name in ("tiles", "blocks"))
    footprints = gpd.read_file(ROOT / "data/sample/buildings.geojson").to_crs(tiles.crs).union_all()
    window = [tiles.window_west, tiles.window_north]
    exact = tiles.intersection(footprints).area.groupby(window).transform("sum") / 112**2
    assert tiles.building_share.to_numpy() == pytest.approx(exact, abs=0.03)
    voting = tiles[(tiles.building_share > 0.4) & (tiles.damage != "background")]
    assert 0 < len(voting) < len(tiles)
    assert (
        blocks.votes_slight.loc[lambda votes: votes > 0].to_dict()
        == voting[voting.damage == "slight"].block_id.value_counts().to_dict()
    )
    assert not blocks.drop(voting.block_id).damage.isin(["slight", "moderate", "severe"]).any()
