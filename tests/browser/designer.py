"""What a user does in the browser, in the user's words."""

import os
import shutil
from pathlib import Path

from playwright.sync_api import Page, expect

import dagy

STATIC = Path(dagy.__file__).parent / "server" / "static"
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium-headless-shell") or shutil.which("chromium")
FIREFOX = os.environ.get("FIREFOX")  # its program, to test in it instead
PATIENCE_MILLISECONDS = 60_000
QUIET_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
QUIET_FIREFOX = {  # Playwright itself turns off updates and most reports.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.server": "",
    "toolkit.telemetry.unified": False,
}
# In Firefox, Playwright fills a field by assigning its value, which React rightly does not take for typing.
TYPE_AS_A_USER_DOES = """Object.defineProperty(window, "__pw_bidiInsertText", {
    get: () => (text) => void document.execCommand("insertText", false, text),
    set() {},
})"""
# Nor does its mouse end a native drag there.
DRAG_BY_EVENTS = """(source, [clientX, clientY]) => {
    const start = new DragEvent("dragstart", {bubbles: true, dataTransfer: new DataTransfer()});
    source.dispatchEvent(start);
    const drop = new DragEvent("drop", {bubbles: true, clientX, clientY});
    Object.defineProperty(drop, "dataTransfer", {value: start.dataTransfer});
    document.elementFromPoint(clientX, clientY).dispatchEvent(drop);
}"""


def missing_part():
    if not (FIREFOX or CHROMIUM):
        return "Chromium is not installed"
    return None if (STATIC / "index.html").exists() else "the designer is not built: run `make designer`"


def launch(playwright):
    if FIREFOX:  # The channel speaks WebDriver BiDi, and so needs no patched build.
        return playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=FIREFOX,
            firefox_user_prefs=QUIET_FIREFOX | {"ui.prefersReducedMotion": 1},
            env=os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},  # or it ignores the settings server
        )
    return playwright.chromium.launch(executable_path=CHROMIUM, args=[*QUIET_CHROMIUM, "--disable-gpu"])


def new_context(browser, **options):
    motion = None if FIREFOX else "reduce"  # Firefox takes it at its launch.
    context = browser.new_context(viewport={"width": 1440, "height": 900}, reduced_motion=motion, **options)
    context.set_default_timeout(PATIENCE_MILLISECONDS)
    if FIREFOX:
        context.add_init_script(TYPE_AS_A_USER_DOES)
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
        expect(self.page).to_have_url(f"{self.server.url}/ui/#/flows")  # or this would undo the next move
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
        address = f"{self.server.url}/ui/#{route}"
        if FIREFOX and self.page.url.startswith(f"{self.server.url}/ui/"):
            self.page.evaluate("address => location.assign(address)", address)  # `goto` may await a load
        else:
            self.page.goto(address)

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
        source, canvas = self.button(f"Add {label}"), self.page.locator(".canvas")
        if not FIREFOX:
            source.drag_to(canvas, target_position={"x": x, "y": y})
            return
        box = canvas.bounding_box()
        source.evaluate(DRAG_BY_EVENTS, [box["x"] + x, box["y"] + y])

    def double_click(self, target):
        target.dblclick()
        if FIREFOX:  # where the driver sends only two single clicks
            box = target.bounding_box()
            middle = {"clientX": box["x"] + box["width"] / 2, "clientY": box["y"] + box["height"] / 2}
            target.dispatch_event("dblclick", middle)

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
