"""Make the pictures of the README and the docs, by running the code in drawing.md.

Needs the `test` extra, and Chromium on the PATH for the screenshot of the page.
"""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

HERE = Path(__file__).resolve().parent
text = (HERE.parent / "drawing.md").read_text("utf-8")

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    shutil.copy("graph.svg", "readme.svg")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 760}, reduced_motion="reduce")
        page.goto(Path("steps.html").resolve().as_uri())
        for key in ["End", *["ArrowLeft"] * 2]:
            page.keyboard.press(key)
        page.screenshot(path="steps.png", animations="disabled")

    for name in re.findall(r"\]\(pictures/(.*?)\)", text):
        if name.endswith(".png"):  # with a palette, a third of the size
            Image.open(name).convert("RGB").quantize().save(name)
        shutil.copy(name, HERE)
