"""Read dates and times as people write them. Each function takes an array of text."""

from __future__ import annotations

import datetime as dt
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_TIME = (
    r"(?:,?[ T](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"(?: ?(?P<half>[ap])m)? ?(?P<zone>Z|UTC|GMT|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)?)?"
)
_SPELLINGS = [
    re.compile(date + _TIME, re.ASCII | re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})(?P<mark>[-/])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<year>\d{4})\.(?P<month>\d\d)\.(?P<day>\d\d)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<first>\d\d?)/(?P<next>\d\d?)/(?P<year>\d{4}|\d\d)",
        r"(?P<first>\d\d?)-(?P<next>\d\d?)-(?P<year>\d{4})",
        r"(?P<day>\d\d?)\.?[ -](?P<month>[a-z]{3,9})\.?[ -](?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
_ROUGHLY = r"^(\d{1,4}[-/. ]{1,2}\w{1,9}[-/. ]{1,2}|[A-Za-z]{3,9}\.? \d\d?,? )\d"
_DATE_SHAPES = r"^([0-3]\d\.[01]\d\.\d\d|[0-3]?\d/[0-3]?\d/(\d\d){1,2}|\d{4}-[01]\d-[0-3]\d)($|[ T])"
_ISO = r"^[12]\d{3}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)?)?$"


def respell(values: Any, day_first: bool) -> Any:
    """Each value in ISO 8601 form, or null where it is no date."""
    candidates = pc.if_else(pc.match_substring_regex(values, _ROUGHLY), values, None)
    if candidates.null_count == len(values):
        return candidates
    iso = pc.replace_substring(candidates, " ", "T")
    if pc.all(pc.match_substring_regex(iso, _ISO)).as_py() and narrowest(iso) is not None:
        return iso
    return pa.array([text and _iso(text, day_first) for text in candidates.to_pylist()], pa.string())


def with_century(values: Any) -> Any:
    """31.01.24 with its whole year. Only for what is known to be a date: it could be a version."""
    short = r"^(\d\d?\.\d\d?\.)({})($|[ ,T])"
    values = pc.replace_substring_regex(values, short.format(r"69|[7-9]\d"), r"\119\2\3")
    return pc.replace_substring_regex(values, short.format(r"\d\d"), r"\120\2\3")


def look_like_dates(values: Any) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, _DATE_SHAPES)).as_py())


def look_like_serials(name: str, values: Any) -> bool:
    """Whether a column that is named for dates holds a spreadsheet's day numbers, of about 1982 to 2064."""
    words = re.sub("(?<=[a-z])(?=[A-Z])|_", " ", name).lower()
    is_named_so = re.search(r"\b(date|day|datum|datetime|timestamp)$|^date\b|\w (at|on)$", words)
    return bool(is_named_so and pc.all(pc.match_substring_regex(values, r"^[345]\d{4}(\.\d+)?$")).as_py())


def has_order(values: Any) -> bool:
    """Whether reading the day first or the month first can make a difference."""
    return bool(pc.any(pc.match_substring_regex(values, r"^\d\d?[-/]\d\d?[-/]\d\d")).as_py())


def _iso(text: str, day_first: bool) -> str | None:
    match = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    if match is None:
        return None
    parts = match.groupdict()
    if "first" in parts:
        day, month = (parts["first"], parts["next"]) if day_first else (parts["next"], parts["first"])
    else:
        day, month = parts["day"], parts["month"]
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX reads it
    try:
        date = dt.date(year, _MONTHS.get(month.lower()) or int(month), int(day)).isoformat()
        return f"{date}T{_iso_time(parts)}" if parts["hour"] else date
    except ValueError:
        return None


def _iso_time(parts: dict[str, Any]) -> str:
    hour = int(parts["hour"])
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"].lower() == "p" else 0)
    time = dt.time(hour, int(parts["minute"]), int(parts["second"] or 0)).isoformat()
    fraction = f".{parts['fraction']}" if parts["fraction"] else ""
    zone = parts["zone"] or ""
    if zone.isalpha():
        zone = "Z"
    elif zone:
        zone = f"{zone[:3]}:{zone[3:].lstrip(':') or '00'}"
    return time + fraction + zone


def narrowest(dates: Any) -> Any | None:
    """Respelt values as dates, else as timestamps."""
    if pc.any(pc.match_substring(dates, "T")).as_py():
        return timestamps(dates)
    return _cast(dates, pa.date32())


def timestamps(dates: Any) -> Any | None:
    """In UTC if the values name a zone; None if only some do."""
    unit = "ns" if pc.any(pc.match_substring_regex(dates, r"\.\d{7}")).as_py() else "us"
    zoned = pc.any(pc.match_substring_regex(dates, r"T.*[Z+-]")).as_py()
    return _cast(dates, pa.timestamp(unit, "UTC" if zoned else None))


def days_only(dates: Any) -> Any:
    """Respelt values as dates; null where a time of day would be lost."""
    days = pc.replace_substring_regex(dates, r"T00:00:00(\.0+)?$", "")
    return pc.if_else(pc.match_substring(days, "T"), None, days).cast(pa.date32())


def parse(values: Any, format: str) -> Any:
    """Dates, or timestamps if the `strptime` format has a time; null where a value does not fit."""

    def parsed(text: str) -> dt.datetime | None:
        try:
            return dt.datetime.strptime(text, format)
        except (ValueError, re.error):
            return None

    moments = pa.array(map(parsed, values.to_pylist()), pa.timestamp("us", "UTC" if "%z" in format else None))
    return moments if re.search("%[HIMSfzXc]", format) else moments.cast(pa.date32())


def _cast(dates: Any, target: Any) -> Any | None:
    try:
        return dates.cast(target)
    except pa.ArrowInvalid:
        return None
