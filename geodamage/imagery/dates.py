"""When a scene was taken, or an earthquake struck, and which of two times came first."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from rasterio import DatasetReader

# TIFF's own DateTime is not among them. It mostly says when the file was written, and so would
# pass an archive image off as new.
UTC_TAGS = "acquisition_?(date_?time|date|time)|acquired|nitf_idatim"
CAMERA_TAG = "exif_datetimeoriginal"  # by a clock whose zone is unknown
ONE_PASS = timedelta(minutes=5)
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
YEAR = r"(?P<year>(?:19|20)\d\d)"
DAY = r"(?P<day>\d\d?)"
MONTH_NAME = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*\.?"
DAY_FORMS = (
    rf"\b{YEAR}[-:/.]?(?P<month>\d\d)[-:/.]?(?P<day>\d\d)",
    rf"\b{YEAR}[-/.](?P<month>\d\d?)[-/.]{DAY}",
    rf"\b{DAY}(?:st|nd|rd|th)?[ -]{MONTH_NAME},?[ -]{YEAR}",
    rf"\b{MONTH_NAME} {DAY}(?:st|nd|rd|th)?,? {YEAR}",
)
CLOCK = (
    r"(?:t|,? +(?:at )?)?(?P<hour>\d\d?):?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:\.\d+)?)?"
    r" *(?P<half>[ap]m)? *"
    r"(?P<zone>(?:z|utc|gmt)(?![a-z]))? *(?:(?P<hours>[+-]\d\d?):?(?P<minutes>\d\d)?)?"
)
# As 2023-02-08, 20230208_081530 or Maxar's 23FEB08081530. Digits within an id are no date.
NAME_FORMS = (
    r"(?<![0-9a-z])(20\d\d)([-_.]?)(\d\d)\2(\d\d)(?:[t_]?(\d{6})\d?z?)?(?![0-9a-z])",
    rf"(?<![0-9a-z])(\d\d)()({'|'.join(MONTHS)})(\d\d)(\d{{6}})(?![0-9a-z])",
)


@dataclass(frozen=True)
class Moment:
    """A time, as exactly as it is known."""

    day: date  # at the place itself, which can differ from the day in UTC
    instant: datetime | None = None  # known only with its zone

    def precedes(self, other: "Moment") -> bool:
        """Say whether this is known to be the earlier. Within one day, that takes two instants."""
        if self.instant and other.instant:
            return self.instant < other.instant
        return self.day < other.day

    def coincides(self, other: "Moment") -> bool:
        """Say whether both can be of one pass of a satellite, whose tiles each have their time."""
        if self.instant and other.instant:
            return abs(self.instant - other.instant) < ONE_PASS
        return self.day == other.day


def moment_of(words: str | None, longitude: float = 0) -> Moment | None:
    """Read a date, with any time and zone. A time in UTC gets its day from the longitude.

    >>> str(moment_of("2016-11-13T22:10Z", longitude=173.7).day)
    '2016-11-14'
    >>> str(moment_of("6 Feb 2023, 4:17 am UTC+3").instant), moment_of("2023-02-06 04:17").instant
    ('2023-02-06 04:17:00+03:00', None)
    """
    day, rest = _day_and_rest(words)
    if day is None:
        return None
    clock = re.match(CLOCK, rest)
    if not clock or not (clock["zone"] or clock["hours"]):
        return Moment(day)
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "pm")
    offset = f"{(clock['hours'] or '+0')[0]}{abs(int(clock['hours'] or 0)):02}"
    time = f"{hour:02}:{clock['minute']}:{clock['second'] or '00'}"
    try:
        instant = datetime.fromisoformat(f"{day}T{time}{offset}:{clock['minutes'] or '00'}")
    except ValueError:
        return None
    if not instant.utcoffset():
        day = (instant + timedelta(hours=longitude / 15)).date()
    return Moment(day, instant)


def day_of(words: str | None) -> date | None:
    """Return the day that some words name, if they leave no doubt of it.

    >>> [str(day_of(words)) for words in ("8 Feb 2023", "2023-02-08T09:10Z", "02/08/2023", "8 Feb")]
    ['2023-02-08', '2023-02-08', 'None', 'None']
    """
    return _day_and_rest(words)[0]


def _day_and_rest(words: str | None) -> tuple[date | None, str]:
    lowered = (words or "").lower()
    for form in DAY_FORMS:
        if found := re.search(form, lowered):
            with suppress(ValueError):
                day = date(int(found["year"]), _month(found["month"]), int(found["day"]))
                return day, lowered[found.end() :]
    return None, ""


def _month(typed: str) -> int:
    return MONTHS.index(typed) + 1 if typed in MONTHS else int(typed)


def tagged_time(source: DatasetReader) -> str:
    """Return when a file says that it was taken, in ISO 8601, or "".

    GDAL fills the IMAGERY domain from the files that satellite operators ship beside an image.
    """
    times = []
    for name, value in (source.tags(ns="IMAGERY") | source.tags()).items():
        if re.fullmatch(UTC_TAGS, name.lower()):
            times.append(in_iso(value, zone="Z"))
        elif name.lower() == CAMERA_TAG:
            times.append(in_iso(value))
    return min(filter(None, times), key=lambda time: (time[:10], -len(time)), default="")


def named_time(name: str) -> str:
    """Return the time in the name of a file or folder, if it holds just one.

    >>> [named_time(name) for name in ("20230208_081530_ssc1.tif", "2023-02-08_visual.tif")]
    ['2023-02-08T08:15:30+00:00', '2023-02-08']
    >>> {named_time(name) for name in ("08-02-2023.tif", "2023-02-06_2023-02-08.tif", "2011300212")}
    {''}
    """
    times = {
        in_iso(f"{'20' * (len(year) == 2)}{year}-{_month(month):02}-{day} {clock}", zone="Z")
        for form in NAME_FORMS
        for year, _, month, day, clock in re.findall(form, name.lower())
    } - {""}
    return times.pop() if len(times) == 1 else ""


def in_iso(words: str, zone: str = "") -> str:
    """Rewrite a time in ISO 8601, or return "". `zone` is that of a clock which states none."""
    moment = moment_of(words)
    if moment and not moment.instant:
        moment = moment_of(words + zone)
    if moment is None:
        return ""
    return (moment.instant.astimezone(UTC) if moment.instant else moment.day).isoformat()
