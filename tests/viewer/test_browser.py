"""The page in headless Chromium. `make test-browser` installs Playwright and runs this."""

import html
import io
import os
import time

import numpy as np
import pytest
from PIL import Image

from torchrbd import viewer

if not (CHROMIUM := os.environ.get("TORCHRBD_CHROMIUM")):
    pytest.skip("`make test-browser` runs these", allow_module_level=True)

from playwright.sync_api import sync_playwright

FLAGS = [
    *("--disable-gpu", "--enable-unsafe-swiftshader", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
TITLE, LINK, JOINT = (f"<b>{x}</b> *a*/../{{1+1}} ![c](d.png)" for x in ("robot", "link", "joint"))
ROBOT = """<robot name="{0}"><link name="base"/><link name="{1}">
  <visual><origin xyz="0 0 0.5"/><geometry><box size="0.2 0.2 1"/></geometry>
    <material name="red"><color rgba="1 0 0 1"/></material></visual>
  <collision><geometry><mesh filename="lost.stl"/></geometry></collision></link>
  <joint name="{2}" type="continuous"><parent link="base"/><child link="{1}"/></joint>
</robot>""".format(*map(html.escape, (TITLE, LINK, JOINT)))


def wait_for_red(page, wanted):
    """The red pixels `(n, 2)`, once their height and width satisfy `wanted`."""
    deadline = time.monotonic() + 60
    while True:
        red, green, blue = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int).T
        found = (red > green + 80) & (abs(green - blue) < 25)
        found[:100] = False  # viser's logo shows there while the page loads
        if wanted(*(size := (found.any(0).sum(), found.any(1).sum()))):
            return np.argwhere(found)
        assert time.monotonic() < deadline, f"What is red measures {size}."


@pytest.fixture
def page():
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser.new_page(viewport={"width": 900, "height": 500})


def test_the_page_draws_moves_and_keeps_names_as_text(page):
    with viewer.show(ROBOT, port=0) as shown:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(shown.url)
        wait_for_red(page, lambda height, width: height > 2 * width > 40)

        page.locator("input[type=text]").last.fill("1.571")
        wait_for_red(page, lambda height, width: width > height > 20)
        assert shown.q.tolist() == [1.571]
        page.get_by_label("Visual shapes").click()
        wait_for_red(page, lambda height, width: height == 0)

        page.get_by_label("Collision shapes").click()
        page.wait_for_function("document.querySelector('textarea')?.value.includes('lost.stl')")
        assert LINK in page.locator("textarea").first.input_value()
        assert TITLE in page.inner_text("body") and JOINT in page.inner_text("body")
        assert page.locator("b, em, img[alt=c]").count() == 0
        assert errors == []
        assert [url for url in requests if shown.url not in url or "d.png" in url] == []


def test_the_time_slider_moves_a_batch(page):
    upright_then_flat = np.array([[[0], [1.571]]] * 2)
    with viewer.show(ROBOT, upright_then_flat, dt=1e6, spacing=0.2, port=0) as shown:
        page.goto(shown.url)
        wait_for_red(page, lambda height, width: 4 * width > height > 1.5 * width > 40)
        page.locator("input[type=text]").first.fill("1")
        wait_for_red(page, lambda height, width: width > height > 20)
        assert shown.q.tolist() == [[1.571]] * 2


def test_a_click_names_a_frame(page):
    text = """<robot name="r"><link name="a"/><link name="b"/><joint name="j" type="fixed">
      <parent link="a"/><child link="b"/><origin xyz="0 0 -1"/></joint></robot>"""
    with viewer.show(text, port=0) as shown:
        shown.switches["Frames"].value = True
        page.goto(shown.url)
        red = wait_for_red(page, lambda height, width: height > 15)
        lower = red[red[:, 1] > red[:, 1].max() - 15]
        page.mouse.click(*lower[len(lower) // 2].tolist())
        page.wait_for_function("document.querySelector('textarea')?.value == 'b'")
