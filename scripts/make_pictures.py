"""Take the manual's pictures, of the drawn sample town. It needs Chromium and the dev extra.

python -m scripts.make_pictures
"""

import io
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pypdfium2
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from geodamage.workflows import Request, map_damage, review

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "data/sample"
PICTURES = ROOT / "docs/pictures"
SETTLE_MS = 1500  # for the map to finish moving


def map_sample_town(folder: Path) -> str:
    """Write every page, and return the id of the first site that has a route."""
    sectors = folder / "sectors.geojson"
    districts = (SAMPLE / "districts.geojson").read_text("utf-8")
    sectors.write_text(districts.replace("Old Town", "A").replace("Hillside", "B"), "utf-8")
    request = Request(
        [SAMPLE / "ortho.tif"],
        roads=SAMPLE / "roads.geojson",
        admin=SAMPLE / "districts.geojson",
        sectors=sectors,
        title="The drawn sample town",
        acquired="2023-02-08",
        credit="Drawn, not real",
        storeys=3,
        export=["packs"],
        output=folder,
    )
    sites = map_damage(request).collapses
    review(folder)
    return str(sites[sites.route_m.notna()].nsmallest(1, "rank").site_id.item())


def open_page(browser: Browser, url: str, width: int, height: int) -> Page:
    page = browser.new_page(viewport={"width": width, "height": height})
    page.goto(url)
    page.wait_for_timeout(SETTLE_MS)
    return page


def screenshot(page: Page) -> Image.Image:
    return Image.open(io.BytesIO(page.screenshot()))


def first_sheet(pdf: bytes | Path) -> Image.Image:
    return pypdfium2.PdfDocument(pdf)[0].render(scale=0.9).to_pil()


def take_pictures(browser: Browser, folder: Path, site_id: str) -> dict[str, Image.Image]:
    """Return each picture by its name."""
    url = folder.as_uri()
    questions = open_page(browser, f"{url}/review.html", 720, 560)
    questions.get_by_role("button", name="Start", exact=True).click()
    briefing = open_page(browser, f"{url}/report.html", 800, 1100)
    return {
        "map": screenshot(open_page(browser, f"{url}/map.html", 1100, 560)),
        "site": screenshot(open_page(browser, f"{url}/map.html#site={site_id}", 1000, 600)),
        "review": screenshot(questions),
        "briefing": first_sheet(briefing.pdf(prefer_css_page_size=True, print_background=True)),
        "pack": first_sheet(folder / "sectors/A/A.pdf"),
    }


if __name__ == "__main__":
    PICTURES.mkdir(exist_ok=True)
    with TemporaryDirectory() as temporary:
        site_id = map_sample_town(Path(temporary))
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            pictures = take_pictures(browser, Path(temporary), site_id)
    for name, picture in pictures.items():
        picture.convert("RGB").save(PICTURES / f"{name}.jpg", quality=75, optimize=True)
