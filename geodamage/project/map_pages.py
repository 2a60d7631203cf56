"""A large map cut into the parts that each get a web page: by district, and then by halves."""

from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.damage.consequences import OUTSIDE_DISTRICTS
from geodamage.damage.damage_map import notice
from geodamage.damage.totals import block_counts, home_blocks
from geodamage.project.summary import Summary

WHOLE_MAP = "Map"  # the name of the one district of a map that has none


@dataclass(frozen=True)
class Homes:
    """A map, and the block that each of its features goes with. So each is on just one page."""

    summary: Summary
    block_ids: dict[str, pd.Series]  # by the name of a layer of the summary

    @classmethod
    def of(cls, summary: Summary) -> "Homes":
        """Give a site the block that it counts with, and what has no block the nearest one."""
        blocks = summary.blocks
        block_ids = {
            name: home_blocks(getattr(summary, name), blocks).astype(object)
            for name in ("sites", "cleared_sites", "unreached", "buildings")
        }
        block_ids["routes"] = block_ids["sites"].reindex(summary.routes.index)
        for name in ("to_clear", "changed_sites", "reports"):
            if (layer := getattr(summary, name)) is not None:
                block_ids[name] = home_blocks(layer.assign(block_id=None), blocks)
        return cls(summary, block_ids)

    def part(self, blocks: gpd.GeoDataFrame) -> Summary:
        """Return the map of some blocks. Its headline and accuracy are still the whole map's.

        A report with no position is in every part, as it may be of any.
        """
        whole = self.summary
        ids = set(blocks.block_id)
        own = {
            name: getattr(whole, name)[homes.isin(ids) | homes.isna()]
            for name, homes in self.block_ids.items()
        }
        sites = pd.concat([own["sites"], own["cleared_sites"]])
        totals = block_counts(blocks, sites).sum().to_dict()
        totals |= {"mapped_km2": blocks.area.sum() / 1e6, "false_sites": 0}
        states = own["buildings"].final.value_counts()
        unseen = _touching(whole.unseen, blocks)
        of_whole, of_part = (notice(whole.estimate, shown) for shown in (whole.blocks, blocks))
        return replace(
            whole,
            **own,
            about=replace(whole.about, notice=whole.about.notice.replace(of_whole, of_part)),
            blocks=blocks,
            roads=_touching(whole.roads, blocks),
            unseen=unseen.set_geometry(unseen.clip_by_rect(*blocks.total_bounds)),
            sectors=_touching(whole.sectors, blocks),
            admin=_touching(whole.admin, blocks),
            totals=totals,
            states={state: int(states.get(state, 0)) for state in whole.states},
            worst=whole.worst[whole.worst.index.isin(blocks.index)],
            to_review=whole.to_review[whole.to_review.index.isin(blocks.index)],
        )


def _touching(layer: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the features whose bounds meet those of a block."""
    _, rows = layer.sindex.query(blocks.geometry)
    return layer.iloc[np.unique(rows)]


def blocks_by_district(summary: Summary) -> dict[str, gpd.GeoDataFrame]:
    """Return the blocks of each district that has any, by its name."""
    blocks = summary.blocks[~summary.blocks.is_empty]
    names = blocks.district.fillna(OUTSIDE_DISTRICTS if len(summary.admin) else WHOLE_MAP)
    return {str(name): own for name, own in blocks.groupby(names)}


def halves(blocks: gpd.GeoDataFrame) -> list[gpd.GeoDataFrame]:
    """Cut two or more blocks across their longer side: the west or the north comes first."""
    west, south, east, north = shapely.bounds(blocks.geometry.to_numpy()).T
    across = np.ptp(west + east) >= np.ptp(south + north)
    order = np.argsort(west + east if across else -south - north, kind="stable")
    return [blocks.iloc[np.sort(rows)] for rows in np.array_split(order, 2)]
