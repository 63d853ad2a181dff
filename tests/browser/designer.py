"""What a user does in the browser, in the user's words."""

import os
import shutil
from pathlib import Path

from playwright.sync_api import Page, expect

import dagy

STATIC = Path(dagy.__file__).parent / "server" / "static"
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium-headless-shell") or shutil.which("chromium")
PATIENCE_MILLISECONDS = 60_000
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def missing_part():
    if not CHROMIUM:
        return "Chromium is not installed"
    return None if (STATIC / "index.html").exists() else "the designer is not built: run `make designer`"


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=[*QUIET, "--disable-gpu"])


def new_context(browser, **options):
    context = browser.new_context(viewport={"width": 1440, "height": 900}, reduced_motion="reduce", **options)
    context.set_default_timeout(PATIENCE_MILLISECONDS)
    return context


def task(body="return None", **inputs):
    node = {"type": "task", "config": {"code": f"def main(inputs):\n    {body}\n"}}
    return node | ({"inputs": inputs} if inputs else {})


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


class Designer:
    def __init__(self, page: Page, server):
        self.page, self.server = page, server

    def sign_in(self):
        self.page.goto(self.server.link)
        return self

    def store(self, flow, nodes, **settings):
        self.server.api.ok("PUT", f"/flows/{flow}", {"dagy": 1, "name": flow, "nodes": nodes} | settings)

    def stored(self, flow):
        return self.server.api.ok("GET", f"/flows/{flow}/details")["document"]

    def edit(self, flow, nodes, **settings):
        self.store(flow, nodes, **settings)
        self.open(flow)

    def run(self, flow, nodes, **settings):
        self.store(flow, nodes, **settings)
        self.go(f"/runs/{self.server.api.start(flow)}")

    @property
    def run_id(self):
        return self.page.url.rpartition("/runs/")[2]

    def go(self, route):
        self.page.goto(f"{self.server.url}/ui/#{route}")

    def open(self, flow):
        self.go(f"/flows/{flow}")
        expect(self.page.get_by_role("heading", name=flow, exact=True)).to_be_visible()
        expect(self.page.locator(".react-flow")).to_be_visible()

    def look_again(self):
        """Come back to the window, as from a text editor."""
        self.page.evaluate("dispatchEvent(new Event('focus'))")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label):
        return self.page.locator(f"[aria-label='{label}']")

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    @property
    def panel(self):
        return self.page.locator(".panel")

    @property
    def nodes(self):
        return self.page.locator(".react-flow__node")

    @property
    def links(self):
        return self.page.locator(".react-flow__edge")

    def confirm(self, name):
        self.dialog.get_by_role("button", name=name, exact=True).click()

    def menu(self, label, item):
        self.button(label).click()
        self.page.get_by_role("menuitem", name=item, exact=True).click()

    def tab(self, name):
        self.page.get_by_role("tab", name=name, exact=True).click()

    def node(self, path):
        return self.page.locator(f'.react-flow__node[data-id="{path}"]')

    def port(self, path, handle):
        return self.page.locator(f'[data-nodeid="{path}"][data-handleid="{handle}"]')

    def select(self, path):
        self.node(path).locator(".node-head").click()
        expect(self.panel.locator(".panel-head")).to_be_visible()

    def drag_in(self, label, x, y):
        self.button(f"Add {label}").drag_to(self.page.locator(".canvas"), target_position={"x": x, "y": y})

    def rename(self, node_id):
        self.field("Node id").fill(node_id)
        self.field("Node id").press("Enter")

    def write(self, label, text):
        self.field(label).click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(text)

    def hold_link(self, source, target):
        """Drag from one port to another, and keep the button down."""
        source.hover()
        self.page.mouse.down()
        self.page.mouse.move(*centre(target), steps=3)

    def drop_link(self, source, across, down):
        source.hover()
        x, y = centre(source)
        self.page.mouse.down()
        self.page.mouse.move(x + across, y + down, steps=3)
        self.page.mouse.up()

    def connect(self, source, target, source_port="output:output", target_port="input:input"):
        self.hold_link(self.port(source, source_port), self.port(target, target_port))
        self.page.mouse.up()

    def move(self, path, across, down):
        head = self.node(path).locator(".node-head")
        head.hover()
        x, y = centre(head)
        self.page.mouse.down()
        self.page.mouse.move(x + across, y + down, steps=4)
        self.page.mouse.up()

    def drag_onto(self, path, target):
        (x, y), (to_x, to_y) = centre(self.node(path).locator(".node-head")), centre(target)
        self.move(
            path, (to_x - x) * 4 / 3, (to_y - y) * 4 / 3
        )  # The first of its steps only starts the drag.

    def expect_file(self, state):
        expect(self.page.locator(".save-state")).to_have_text(state)

    def try_save(self):
        with self.page.expect_response(lambda response: response.request.method == "PUT") as answer:
            self.button("Save").click()
        return answer.value

    def save(self):
        answer = self.try_save()
        assert answer.ok, answer.text()
        self.expect_file("Saved")
        return answer.json()["document"]

    def expect_run(self, state):
        expect(self.page.locator(".console .toolbar .badge")).to_have_text(state)

    def expect_state(self, path, state):
        expect(self.node(path).locator(".node")).to_have_attribute("data-state", state)
