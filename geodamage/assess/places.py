"""Where blocks and sites are, as people are told it: by a position, and by an id made of one."""

import geopandas as gpd
import pandas as pd


def positions(shapes: gpd.GeoSeries) -> pd.DataFrame:
    """Return the `latitude` and `longitude` of a point inside each shape, to about 0.1 m."""
    inner = shapes.representative_point().to_crs(4326)
    return pd.DataFrame({"latitude": inner.y, "longitude": inner.x}).round(6)


def with_repeats_numbered(names: pd.Series, areas: pd.Series, centres: gpd.GeoSeries) -> pd.Series:
    """Make names unique. The largest shape keeps its own, and the others get -2, -3 and so on."""
    keys = pd.DataFrame({"area": -areas, "x": centres.x, "y": centres.y})
    repeat = keys.sort_values(["area", "x", "y"]).groupby(names).cumcount().reindex(names.index)
    return names.where(repeat == 0, names + "-" + (repeat + 1).astype("str"))
