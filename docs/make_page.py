"""Retake docs/page.jpg: plan a neighbourhood on the synthetic example site, in Chromium.

python docs/make_page.py [options of sample.py, such as --model]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

DOCS = Path(__file__).parent
# Each tool, and the places to click as fractions of the site.
PLAN = (
    ("water", [(0.62, 0.74), (0.7, 0.7), (0.8, 0.73), (0.82, 0.82), (0.73, 0.87), (0.63, 0.83)]),
    ("trees", [(0.2, 0.72), (0.5, 0.7), (0.54, 0.86), (0.24, 0.88)]),
    ("street", [(0.14, 0.46), (0.5, 0.44), (0.88, 0.36)]),
)


def draw(page: Page) -> None:
    expect(page.locator("#status")).to_have_text("Up to date", timeout=60_000)
    site = page.locator("#overview").bounding_box()
    for tool, places in PLAN:
        if page.is_enabled(f"#tool-{tool}"):
            page.click(f"#tool-{tool}")
            for x, y in places:
                page.mouse.click(site["x"] + x * site["width"], site["y"] + y * site["height"])
            page.keyboard.press("Enter")
    page.click("#line")
    for key in ("Escape", "n", "n", "n", "n", "n", "n", "n"):  # select one of the houses
        page.keyboard.press(key)
    expect(page.locator("#status")).to_have_text("Up to date", timeout=300_000)


if __name__ == "__main__":
    command = [sys.executable, DOCS.parent / "sample.py", "--serve", "--port", "0", *sys.argv[1:]]
    with tempfile.TemporaryDirectory() as cache, sync_playwright() as playwright:
        apart = os.environ | {"UPDIFF_CACHE": cache}  # from any plan of your own on this site
        server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=apart)
        try:
            path = os.environ.get("CHROMIUM") or shutil.which("chromium")
            browser = playwright.chromium.launch(executable_path=path)
            page = browser.new_page(viewport={"width": 1280, "height": 760})
            page.goto(re.search(r"http\S+", server.stdout.readline())[0])
            draw(page)
            page.screenshot(path=DOCS / "page.jpg", quality=85)
        finally:
            server.terminate()
