"""A page in headless Chromium, read as a person would read it."""

import re

from playwright.sync_api import expect

from fednode.report.attendance import MARK_COLOURS

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_HAS_COLOUR = """(hex) => {
    const canvas = document.getElementById("grid");
    if (!canvas.width) return false;
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const [red, green, blue] = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
    return data.some((value, at) => at % 4 == 0 && value == red && data[at + 1] == green && data[at + 2] == blue);
}"""


class Tab:
    def __init__(self, browser, width=1366, height=1800):
        self.page = browser.new_page(viewport={"width": width, "height": height})
        self.errors, self.foreign_requests, self._origin = [], [], None
        self.page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", self._on_request)

    def _on_request(self, request):
        if not request.url.startswith((self._origin, "data:")):
            self.foreign_requests.append(request.url)

    def open(self, url):
        self._origin = url
        self.page.goto(url)

    def watch(self, process):
        """Opens the page whose address a process prints."""
        self.open(process.until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", process.output))[0])

    def sees(self, selector, text):
        expect(self.page.locator(selector).first).to_contain_text(text, use_inner_text=False)
        expect(self.page.locator(selector).first).to_be_visible()

    def sees_round(self, round_):
        self.sees("#tiles dd", re.compile(rf"^{round_}of"))

    def figure(self, name):
        chart = self.page.locator(f'[data-figure="{name}"] svg')
        expect(chart).to_be_visible()
        return chart

    def grid_has(self, mark):
        return self.page.evaluate(_HAS_COLOUR, MARK_COLOURS[mark])
