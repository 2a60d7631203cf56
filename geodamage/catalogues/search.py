"""Searching a STAC catalogue, static or an API, for the items over an area."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import shapely
from pystac_client import ItemSearch

from geodamage.catalogues.items import Item, Terms, footprint_of, read_item
from geodamage.catalogues.links import CatalogueReader, Document, is_web, links, resolve
from geodamage.errors import InputError, ServerError
from geodamage.limits import CATALOGUE_DOCUMENTS, CATALOGUE_PAGES
from geodamage.notes import note
from geodamage.urls import file_name

KNOWN = {
    "maxar": "https://maxar-opendata.s3.amazonaws.com/events/catalog.json",
    "vantor": "https://vantor-opendata.s3.amazonaws.com/events/catalog.json",
    "openaerialmap": "https://api.imagery.hotosm.org/stac/collections/openaerialmap",
}
THREADS = 8
PAGE_ITEMS = 100
# What reading a document raises where it lacks a member, or has one of another type.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError)


def catalogue_address(catalogue: str) -> str:
    """Return the URL or path of a catalogue's root, given its name, URL, file or folder."""
    if is_web(address := KNOWN.get(catalogue.lower(), catalogue)):
        return address
    path = Path(catalogue)
    for root in (path, path / "catalog.json", path / "collection.json"):
        if root.is_file():
            return str(root.resolve())
    raise InputError(
        f"--catalog {catalogue}: no such catalogue. Give {', '.join(KNOWN)}, an HTTP URL, or the "
        "path of a catalog.json."
    )


def search(catalogue: str, area: shapely.Geometry) -> Iterator[Item]:
    """Yield the items that touch an area in degrees. Those yielded before an error are good."""
    walk = _Walk(CatalogueReader(file_name(catalogue)), area)
    count = 0
    try:
        for item in walk.items(catalogue_address(catalogue)):
            count += 1
            yield item
    finally:
        if walk.skipped:
            note(walk.reader.name, f"left out {len(walk.skipped):,}, such as {walk.skipped[0]}")
    pages = f", in {walk.pages:,} pages" if walk.pages > 1 else ""
    found = f"{count:,} item{'s' * (count > 1)} over the area{pages}."
    note(walk.reader.name, found if count else "has nothing over the area.")


class _Walk:
    """One pass through a catalogue.

    It reads plain documents. pystac's own walk opens every item, one at a time, follows a link to
    any file, and stops at the first fault.
    """

    def __init__(self, reader: CatalogueReader, area: shapely.Geometry) -> None:
        self.reader = reader
        self.area = area
        self.pages = 0
        self.skipped: list[str] = []  # the cause, for each document that was left out
        self.collection = cache(reader.document)

    def items(self, root: str) -> Iterator[Item]:
        """Walk down from the root, a level at a time."""
        seen = {root}
        level = [(root, self.reader.document(root), Terms())]
        pool = ThreadPoolExecutor(THREADS)
        try:
            while level:
                below: dict[str, Terms] = {}
                for address, document, terms in level:
                    with self._skipping(address):
                        yield from self._visit(address, document, terms, below)
                fresh = [address for address in below if address not in seen]
                seen.update(fresh)
                if len(seen) > CATALOGUE_DOCUMENTS:
                    raise InputError(
                        f"{self.reader.name}: has over {CATALOGUE_DOCUMENTS:,} documents to read. "
                        "Give --catalog the address of one collection in it."
                    )
                reads = {address: pool.submit(self.reader.document, address) for address in fresh}
                level = []
                for address, read in reads.items():
                    with self._skipping(address):
                        level.append((address, read.result(), below[address]))
        finally:
            pool.shutdown(cancel_futures=True)

    def _visit(
        self, address: str, document: Document, terms: Terms, below: dict[str, Terms]
    ) -> Iterator[Item]:
        """Yield the items that a document holds or finds, or add what it links to `below`."""
        if document.get("type") == "Feature":
            if footprint_of(document).intersects(self.area):
                yield read_item(document, address, terms)
        elif document.get("type") == "FeatureCollection":
            yield from self._listed(document["features"], address, terms)
        elif self._may_reach_area(document):
            terms = terms.overridden_by(document)
            if is_web(address) and (query := self._api_search(document, address)):
                yield from self._every_page(query, terms)
                return
            for link in links(document, "child", "item"):
                with self._skipping(address):
                    below[resolve(link["href"], address)] = terms

    def _may_reach_area(self, document: Document) -> bool:
        """Look at every box of a collection's extent, as the first does not always hold all."""
        with suppress(*MALFORMED):
            boxes = document["extent"]["spatial"]["bbox"]
            edges = [(*box[:2], *box[len(box) // 2 :][:2]) for box in boxes]  # some have heights
            # A box whose west is beyond its east lies across 180°.
            near = [box[0] > box[2] or self.area.intersects(shapely.box(*box)) for box in edges]
            return any(near) or not near
        return True

    def _api_search(self, document: Document, address: str) -> ItemSearch | None:
        """Return the search for the area, if a document is an API's root or a collection in one."""
        collections = None
        endpoints = links(document, "search")
        if not endpoints and (own := links(document, "items")):
            for root in links(document, "root"):
                endpoints = links(self.reader.document(resolve(root["href"], address)), "search")
            collections = [document["id"]] if endpoints else None
            endpoints = endpoints or own
        if not endpoints:
            return None
        link = max(endpoints, key=lambda link: link.get("method") == "POST")
        return ItemSearch(
            resolve(link["href"], address),
            method=link.get("method", "GET"),
            stac_io=self.reader,
            collections=collections,
            bbox=self.area.bounds,
            limit=PAGE_ITEMS,
        )

    def _every_page(self, query: ItemSearch, terms: Terms) -> Iterator[Item]:
        last = None
        try:
            for page in query.pages_as_dicts():
                if page["features"] == last or self.pages == CATALOGUE_PAGES:
                    raise InputError(
                        f"{self.reader.name}: its pages do not end. Give one collection in it."
                    )
                self.pages += 1
                last = page["features"]
                yield from self._listed(last, query.url, terms)
        except (InputError, ServerError, *MALFORMED) as error:
            cause = f"{self.reader.name}: its reply is not valid STAC."
            raise ServerError(
                f"{cause if isinstance(error, MALFORMED) else error} Scenes may be missing, as the "
                f"search stopped at page {self.pages + 1}."
            ) from error

    def _listed(self, features: list[Document], base: str, terms: Terms) -> Iterator[Item]:
        for feature in features:
            with self._skipping(base):
                if footprint_of(feature).intersects(self.area):
                    own = _own_address(feature, base)
                    yield read_item(feature, own, self._with_collection(terms, feature, own))

    def _with_collection(self, terms: Terms, feature: Document, base: str) -> Terms:
        """A search gives items without the collection that states their terms."""
        for link in links(feature, "collection") if not any(terms) else ():
            with suppress(InputError):
                return terms.overridden_by(self.collection(resolve(link["href"], base)))
        return terms

    @contextmanager
    def _skipping(self, address: str) -> Iterator[None]:
        """Let one bad document not hide the rest."""
        try:
            yield
        except InputError as error:
            self.skipped.append(str(error))
        except MALFORMED as error:
            self.skipped.append(f"{file_name(address)}: is not valid STAC ({error!r}).")


def _own_address(feature: Document, base: str) -> str:
    """Return the address of an item that came in a list, from which its own links start."""
    return next((resolve(link["href"], base) for link in links(feature, "self")), base)
