"""Following a catalogue's links, to servers that can be busy or dead."""

import gzip
import json
import os
import re
import time
import zlib
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from pystac_client.exceptions import APIError
from pystac_client.stac_api_io import StacApiIO

from geodamage.errors import InputError, ServerError
from geodamage.notes import note
from geodamage.urls import file_name

Document: TypeAlias = dict[str, Any]  # a STAC catalogue, collection, item or page of items

TIMEOUT_S = (10, 30)  # to connect, and between two bytes
WAITS_S = (0.5, 1, 2, 4)
LAST_TRY_S = 90
THROTTLED = (429, 503)  # S3 says "slow down" with the second


def is_web(address: str) -> bool:
    """Say whether an address is an HTTP or HTTPS URL."""
    return address.lower().startswith(("http://", "https://"))


def resolve(href: str, base: str) -> str:
    """Return the address that a link in the document at `base` leads to.

    A document on a server can lead only to a server. A bucket is read as a public one, so that a
    catalogue cannot make use of the user's keys.

    >>> resolve("../a.tif", "https://host/b/c/item.json"), resolve("/etc/a.tif", "https://host/b")
    ('https://host/b/a.tif', 'https://host/etc/a.tif')
    >>> resolve("s3://open/a.tif", "item.json")
    'https://open.s3.amazonaws.com/a.tif'
    """
    href = re.sub(r"^s3://([\w.-]+)/", r"https://\1.s3.amazonaws.com/", href)
    if is_web(address := urljoin(base, href) if is_web(base) else href):
        return address
    if is_web(base):
        raise InputError(
            f"{file_name(href)}: is not on a web server, and a remote catalogue may name no "
            "other file."
        )
    if href.startswith("file:"):
        return url2pathname(urlsplit(href).path)
    return os.path.normpath(Path(base).parent / href)


def links(document: Document, *relations: str) -> list[Document]:
    """Return a document's links of some kinds."""
    return [link for link in document.get("links") or () if link.get("rel") in relations]


class CatalogueReader(StacApiIO):
    """Reads one catalogue's documents. It retries, and fails in plain words."""

    def __init__(self, name: str) -> None:
        super().__init__(timeout=TIMEOUT_S, max_retries=None)
        self.name = name
        self.throttled = False
        # pystac-client's own error drops the reply's headers, which say how long to wait.
        self.session.hooks["response"].append(lambda reply, **_: reply.raise_for_status())

    def document(self, address: str) -> Document:
        """Read a URL or a file, which may be gzipped."""
        try:
            content = self.request(address) if is_web(address) else _file_content(Path(address))
            found = json.loads(content)
        except OSError as error:
            raise InputError(f"{address}: {error.strerror or error}. Check the path.") from error
        except (ValueError, EOFError, zlib.error):
            found = None
        if not (isinstance(found, dict) and {"links", "features", "assets"} & set(found)):
            raise InputError(f"{address}: is no STAC catalogue or item. Check the address.")
        return found

    def request(self, href: str, *args: Any, **kwargs: Any) -> str:
        """Send a request until it is answered, or refused for good."""
        start = time.monotonic()
        waits = iter(WAITS_S)
        while True:
            try:
                return super().request(href, *args, **kwargs)
            except APIError as error:
                reply = getattr(error.__context__, "response", None)
                status = getattr(reply, "status_code", None)
                fault = _fault(self.name, href, status)
                asked = getattr(reply, "headers", {}).get("Retry-After", "")
                wait = next(waits, LAST_TRY_S)
                wait = max(wait, int(asked)) if asked.isdecimal() else wait
                if isinstance(fault, InputError) or time.monotonic() + wait - start >= LAST_TRY_S:
                    raise fault from error
            if status in THROTTLED and not self.throttled:
                self.throttled = True
                note(self.name, "the server is busy, and asks for fewer requests. Waiting for it.")
            time.sleep(wait)


def _file_content(path: Path) -> bytes:
    content = path.read_bytes()
    return gzip.decompress(content) if path.suffix == ".gz" else content


def _fault(catalogue: str, address: str, status: int | None) -> InputError | ServerError:
    if status is None:
        return ServerError(
            f"{catalogue}: the server does not answer. Check the address and your connection."
        )
    if status in THROTTLED:
        return ServerError(f"{catalogue}: the server stays too busy (HTTP {status}). Try later.")
    if status >= 500:
        return ServerError(f"{catalogue}: the server keeps failing (HTTP {status}). Try later.")
    cause = "has no such file" if status in (404, 410) else "refuses the request"
    return InputError(f"{address}: the server {cause} (HTTP {status}). Check the address.")
