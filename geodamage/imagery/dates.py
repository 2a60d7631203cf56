"""When a scene was taken, by its own metadata or in the user's words."""

import re
from contextlib import suppress
from datetime import date

from rasterio import DatasetReader

# TIFF's own DateTime is not among them. It mostly says when the file was written, and so would
# pass an archive image off as new.
TAGS = "acquisition_?(date_?time|date|time)|acquired|nitf_idatim|exif_datetimeoriginal"
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
YEAR = r"(?P<year>(?:19|20)\d\d)"
DAY = r"(?P<day>\d\d?)"
MONTH_NAME = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*\.?"
FORMS = (
    rf"\b{YEAR}[-:/.]?(?P<month>\d\d)[-:/.]?(?P<day>\d\d)",
    rf"\b{DAY}(?:st|nd|rd|th)?[ -]{MONTH_NAME},?[ -]{YEAR}",
    rf"\b{MONTH_NAME} {DAY}(?:st|nd|rd|th)?,? {YEAR}",
)


def day_of(words: str | None) -> date | None:
    """Return the day that some words name, if they leave no doubt of it.

    >>> [str(day_of(words)) for words in ("8 Feb 2023", "2023-02-08T09:10Z", "02/08/2023", "8 Feb")]
    ['2023-02-08', '2023-02-08', 'None', 'None']
    """
    for form in FORMS:
        if found := re.search(form, (words or "").lower()):
            month = found["month"]
            number = MONTHS.index(month) + 1 if month in MONTHS else int(month)
            with suppress(ValueError):
                return date(int(found["year"]), number, int(found["day"]))
    return None


def stated_date(source: DatasetReader) -> str:
    """Return the day on which a file says that it was taken, or "".

    GDAL fills the IMAGERY domain from the files that satellite operators ship beside an image.
    """
    tags = source.tags(ns="IMAGERY") | source.tags()
    days = [day_of(value) for name, value in tags.items() if re.fullmatch(TAGS, name.lower())]
    return str(min(filter(None, days), default=""))
