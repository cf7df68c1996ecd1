"""The console, in headless Chromium. With SCREENSHOTS=FOLDER each test leaves a picture there."""

import itertools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest

from tests.support import zoo
from tests.support.daemon import wait_until
from tests.support.graphs import graph, node
from tests.support.paths import ROOT

MARKUP = "<img src=x onerror=alert(1)> 'é\" $(id)"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, daemon, **place):
        self.driver.get("about:blank")
        self.driver.get(f"{daemon.url}/#{urlencode(place)}")

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def find(self, selector, text=""):
        """Waits for an element that is shown and holds the text."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .find(element => element.checkVisibility() && element.textContent.includes(arguments[1]))"""
        found = []
        wait_until(
            lambda: found.append(self.driver.execute_script(script, selector, text)) or found[-1],
            f"{selector} with {text!r}",
            30,
        )
        return found[-1]

    def enter(self, selector, text):
        self.find(selector).clear()
        self.find(selector).send_keys(text)


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in ("--headless", "--no-sandbox", "--window-size=1280,900", "--disable-background-networking"):
        options.add_argument(argument)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(serve, browser, request):
    yield Page(browser)
    if folder := os.environ.get("SCREENSHOTS"):
        browser.save_screenshot(Path(folder) / f"{request.node.name}.png")
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_every_file_is_built_in(daemon):
    assert daemon.request("GET", "/").body == (ROOT / "api/console/index.html").read_bytes()
    for file in (ROOT / "api/console").iterdir():
        reply = daemon.request("GET", f"/console/{file.name}")
        assert reply.body == file.read_bytes()
        assert "json" not in reply.headers["Content-Type"]
        assert "default-src 'self'" in reply.headers["Content-Security-Policy"]
    assert daemon.request("GET", "/console/..%2Froutes.c").status == 404


@pytest.mark.full
def test_a_request_and_its_curl_line_give_the_same_reply(serve, page):
    daemon = serve(ROOT / "examples")
    daemon.upload("odd name", graph(node(MARKUP, "Input", dtype="int64", shape=["n"]), node("y", "Add", MARKUP, 2)))
    page.open(daemon)
    page.find("#models a", "odd name").click()
    page.find(".field b", MARKUP)
    page.enter("textarea", "[9007199254740993]")
    page.find("button.primary", "Run").click()
    shown = page.find("#reply pre").text
    assert json.loads(shown)["outputs"]["y"]["data"] == [9007199254740995]
    assert subprocess.run(["sh", "-c", page.find("#curl").text], capture_output=True, text=True).stdout == shown
    page.find(".node.input").click()
    page.find("aside", MARKUP)
    assert not page.all("main img")

    page.enter("textarea", "[0.5]")
    page.find("button.primary", "Run").click()
    page.find("#reply .error", "0.5")


@pytest.mark.full
def test_a_large_graph_is_drawn_searched_and_timed(serve, page):
    daemon = serve(zoo.path("bert"))
    assert daemon.call("GET", "/api/v1/models/bert")["nodes"] > 1000
    page.open(daemon)
    page.find("button.primary", "Run").click()
    page.find(".slowest button", "Dense")
    page.enter(".graph input", "layer.11/attention/self/Softmax\n")
    page.find("aside b", "Softmax")
    canvas, chosen = page.find(".canvas").rect, page.find(".node.selected").rect
    assert canvas["y"] < chosen["y"] < canvas["y"] + canvas["height"]
    corners = page.driver.execute_script(
        "return [...document.querySelectorAll('.node')].map(node => node.getAttribute('transform'))"
    )
    places = sorted(tuple(map(float, corner[10:-1].split(",")))[::-1] for corner in corners)
    assert all(a[0] != b[0] or b[1] - a[1] >= chosen["width"] - 2 for a, b in itertools.pairwise(places))


@pytest.mark.full
def test_a_branch_can_be_opened(serve, page):
    daemon = serve()
    branches = {"then_branch": graph(node("a", "Sin", "x")), "else_branch": graph(node("b", "Cos", "x"))}
    nodes = [node("x", "Input"), node("flag", "Input", dtype="bool", shape=[]), node("y", "If", "flag", **branches)]
    daemon.upload("choice", graph(*nodes))
    page.open(daemon)
    page.find(".node", "If").click()
    page.find("aside button", "Open else").click()
    page.find(".node", "Cos")
    page.find("button", "Back").click()
    page.find(".node", "If")


@pytest.mark.full
def test_the_scope_tree_tells_own_from_inherited(serve, page):
    daemon = serve(ROOT / "examples")
    child = quote(MARKUP, safe="")
    daemon.call("PUT", "/api/v1/scopes/acme")
    daemon.call("PUT", f"/api/v1/scopes/{child}", {"parent": "acme"})
    daemon.call("PUT", "/api/v1/scopes/acme/variables/iris/output.bias", [1, 2, 3])
    daemon.call("PUT", "/api/v1/scopes/acme/variables/counter/count", 1)
    daemon.call("PUT", f"/api/v1/scopes/{child}/variables/counter/count", 7)
    page.open(daemon, view="scopes")
    page.find(".tree .tree button", MARKUP).click()
    page.find("#scope button", "counter/count").click()
    assert [row.text for row in page.all("#scope tr")[1:]] == ["counter/count own", "iris/output.bias from acme"]
    assert json.loads(page.find("#value pre").text)["data"] == 7


@pytest.mark.full
def test_training_draws_a_falling_loss(serve, page):
    daemon = serve(ROOT / "examples")
    page.open(daemon, model="iris", tab="Train")
    page.enter("textarea", "[[6.7, 3.0, 5.2, 2.3]]")
    page.enter("[name=scope]", "mine")
    page.enter("[name=steps]", "40")
    page.find("button.primary", "Train").click()
    page.find("#loss h2", "step 40 of 40")
    page.find("button.primary", "Train")
    first, last = map(float, re.findall(r"[\d.]+", page.find("#loss h2").text)[:2])
    assert last < first / 2
    assert len(page.find("#loss polyline").get_attribute("points").split()) == 40
    assert "iris/output.bias" in daemon.call("GET", "/api/v1/scopes/mine")["variables"]


@pytest.mark.full
def test_a_run_key_can_run_a_sealed_model(serve, page, tmp_path):
    (tmp_path / "keys").write_text("a-key-that-only-runs")
    page.open(serve(ROOT / "examples", "--keys", tmp_path / "keys"), model="iris")
    page.enter("dialog input", "a-key-that-only-runs\n")
    page.find("button.primary", "Run").click()
    assert set(json.loads(page.find("#reply pre").text)["outputs"]) == {"species", "probabilities"}
    assert [tab.text for tab in page.all("header a")] == ["Run", "Signatures"]


@pytest.mark.full
def test_it_asks_for_a_key_and_then_shows_traffic(serve, page):
    key = "a-key-that-is-long-enough"
    daemon = serve(ROOT / "examples", env={"TENSORD_API_KEY": key})
    page.open(daemon, model="iris")
    page.enter("dialog input", "wrong\n")
    page.find("dialog .error", "not known")
    page.enter("dialog input", f"{key}\n")
    assert key not in page.find("#curl", "$TENSORD_API_KEY").text

    client = daemon.client({"Authorization": f"Bearer {key}"})
    latency = "return document.querySelector('#latency')?.textContent.includes('p99')"
    wait_until(
        lambda: client.run("iris", {"measurements": [[1, 2, 3, 4]]}) and page.driver.execute_script(latency), "traffic"
    )
