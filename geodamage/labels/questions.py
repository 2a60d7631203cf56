"""Questions: outlines to look at, each asking how many buildings centred in it have collapsed.

A row is never changed, but for being `asked`. A sample is drawn far longer than it is asked, so
asking more of it later needs nothing from a map that has been refitted meanwhile.
"""

import geopandas as gpd
import pandas as pd

SAMPLE, SITE_CHECK = "sample", "site"  # why a question is asked, and the purpose of its answers
SQUARE = "square"  # the subject of a question that is about no feature of the map

COLUMNS = {
    "question_id": "str",
    "purpose": "str",
    "subject": "str",
    "asked": "bool",
    "site_id": "str",
    "mapped": "str",  # what the model said there at the time; null for a square with no site
    "model": "str",
    "image": "str",
    "image_id": "str",
    # The design of the sample that it is in:
    "sample_id": "str",
    "seed": "Int64",
    "stratum": "Int64",
    "stratum_size": "Int64",
    "seen_m2": "float",
}


def as_questions(rows: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give rows the columns of questions, and no others."""
    return rows.reindex(columns=[*COLUMNS, "geometry"]).reset_index(drop=True).astype(COLUMNS)


def no_questions() -> gpd.GeoDataFrame:
    """Return the table with no question in it."""
    return as_questions(gpd.GeoDataFrame(geometry=[], crs=4326))


def joined(old: gpd.GeoDataFrame, new: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Append the questions that are not there yet. One that was asked in either stays so."""
    both = pd.concat([old, new], ignore_index=True)
    both["asked"] = both.groupby("question_id").asked.transform("any")
    return both.drop_duplicates("question_id", ignore_index=True)


def stratum_sizes(sample: pd.DataFrame) -> pd.Series:
    """Return how many outlines each stratum of a sample's frame had."""
    return sample.groupby("stratum").stratum_size.first()
