import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from planted import classified, detected, segmented

NAMES = [
    "</script><img src=x onerror=alert(1)>",
    "\"'><x-planted {{ 7 * 7 }} &amp;",
    "猫 قطة",
    "turn\u202e\x1b[2J",
]
FILE = "<x-planted a=\"'> 猫 {}.png"
CLICKS = """<script>
const table = document.querySelector("#classes table"), seen = {};
const names = () =>
  [...table.tBodies[0].rows].filter(r => !r.hidden).map(r => r.cells[0].textContent);
const click = text => {
  [...table.querySelectorAll("button")].find(button => button.textContent == text).click();
  return names();
};
seen.orders = [names(), ...["Images", "Images", "Class", "Precision", "Precision"].map(click)];
const search = document.querySelector("input");
search.value = "C1";
search.dispatchEvent(new Event("input"));
seen.found = names();
document.title = JSON.stringify(seen);
</script>"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def classifier(folder):
    return classified(folder, NAMES, [(k, (k + 1) % 4, 0.9) for k in range(4)], FILE)


def detector(folder):
    box, other = (10, 10, 50, 50), (100, 100, 50, 50)
    objects = [(k, k, place) for k in range(4) for place in (box, other)]
    boxes = [(k, (k + 1) % 4, 0.9, box) for k in range(4)] + [(k, k, 0.8, other) for k in range(4)]
    return detected(folder, NAMES, objects, boxes, 4, FILE)


def segmentor(folder):
    return segmented(folder, NAMES, [(np.arange(4).reshape(2, 2), np.array([[1, 2], [3, 3]]))])


@pytest.mark.parametrize("write", [classifier, detector, segmentor])
def test_names_stay_text_in_a_page_that_asks_for_nothing(tmp_path, write):
    report = write(tmp_path)

    page = Page(tmp_path / "report.html")
    assert report["classes"].keys() == set(NAMES)
    assert page.tags.count("script") == 1
    assert not {"img", "x-planted"}.intersection(page.tags)
    assert all(name in page.text for name in NAMES[:3])
    assert Path(report["worst_images"][0]["file"]).name in page.text
    assert not re.search("[\u202e\x1b]", page.text + "".join(report["summary"]))
    assert all(address.startswith(("#", "data:")) for address in page.addresses)


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_a_browser_sorts_and_filters_the_classes(tmp_path):
    # Class k has k + 1 images, and all of class 3's are taken for class 0.
    names = [f"c{label}" for label in range(16)]
    outcomes = [(k, 0 if k == 3 else k, 0.9) for k in range(16) for _ in range(k + 1)]
    classified(tmp_path, names, outcomes)
    page = tmp_path / "report.html"
    page.write_text(page.read_text(encoding="utf-8") + CLICKS, encoding="utf-8")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--enable-logging=stderr", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"),
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]

    shown = subprocess.run(
        ["chromium", *flags, page.as_uri()], capture_output=True, encoding="utf-8", timeout=120
    )

    assert ":CONSOLE" not in shown.stderr
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", shown.stdout)[1]))
    at_first, rising, falling, by_name, *by_precision = seen["orders"]
    assert at_first[:2] == ["c3", "c0"]
    assert rising == by_name == falling[::-1] == names
    # Class 3 is never predicted, and has no precision to sort by.
    assert (by_precision[0][0], by_precision[0][-1]) == ("c0", "c3")
    assert by_precision[1][-2:] == ["c0", "c3"]
    assert sorted(seen["found"]) == ["c1", *names[10:]]
