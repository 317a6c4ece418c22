"""Chromium and Firefox behind the same few verbs, so that one test holds the page to both.

Playwright drives only its own build of Firefox, and Debian has no geckodriver. So the stock Firefox is driven through
its built-in Marionette port, which takes WebDriver's commands as JSON.
"""

import contextlib
import json
import os
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Error

WIDTH_PX, HEIGHT_PX = 1280, 800
PATIENCE_S = 60
FIREFOX_SETTINGS = {
    "marionette.port": 0,  # any free one, which it writes to a file of the profile
    "network.dns.disabled": True,  # or its own services would call home
}


class Tab(ABC):
    @abstractmethod
    def open(self, address: str) -> None:
        """Load it in a new tab, and close the last. A live page there could reload, and call off a navigation."""

    @abstractmethod
    def ask(self, expression: str) -> Any: ...

    @abstractmethod
    def click(self, selector: str) -> None: ...

    @abstractmethod
    def choose(self, name: str, label: str) -> None: ...

    @abstractmethod
    def press_escape(self) -> None: ...

    def each(self, selector: str, expression: str = "e.innerText.trim()") -> list[Any]:
        """Of the elements that are drawn."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})].filter(e => e.checkVisibility())"
        return self.ask(f"{found}.map(e => {expression})")

    def until(self, expression: str) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline_s:
            with contextlib.suppress(Error):  # the page may be reloading
                if self.ask(f"document.readyState == 'complete' && Boolean({expression})"):
                    return
            time.sleep(0.02)
        raise TimeoutError(expression)


class ChromiumTab(Tab):
    def __init__(self, browser: Browser, *, scripts: bool) -> None:
        viewport = {"width": WIDTH_PX, "height": HEIGHT_PX}
        self._new_context = partial(browser.new_context, java_script_enabled=scripts, viewport=viewport)
        self._context = self._new_context()

    def close(self) -> None:
        """The whole context is closed, since `Page.close` can wait for ever on a page that is reloading."""
        self._context.close()

    def open(self, address):
        self.close()
        self._context = self._new_context()
        self._page = self._context.new_page()
        self._page.goto(address)

    def ask(self, expression):
        return self._page.evaluate(expression)

    def click(self, selector):
        self._page.locator(selector).first.click()

    def choose(self, name, label):
        self._page.select_option(f"select[name={json.dumps(name)}]", label=label)

    def press_escape(self):
        self._page.keyboard.press("Escape")


class FirefoxTab(Tab):
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._receive()  # its greeting
        self.command("NewSession")
        self.command("SetWindowRect", width=WIDTH_PX, height=HEIGHT_PX)

    def _receive(self) -> Any:
        """A message is its length, a colon and its JSON."""
        length = b""
        while (byte := self._connection.recv(1)) not in (b":", b""):
            length += byte
        return json.loads(self._connection.recv(int(length), socket.MSG_WAITALL))

    def command(self, name: str, **arguments: Any) -> Any:
        message = json.dumps([0, 0, f"WebDriver:{name}", arguments]).encode()
        self._connection.sendall(b"%d:%b" % (len(message), message))
        _, _, error, result = self._receive()
        if error:
            raise Error(f"{name}: {error['error']}: {error['message']}")
        return result.get("value", result) if isinstance(result, dict) else result

    def _click(self, element: dict[str, str]) -> None:
        self.command("ElementClick", id=next(iter(element.values())))

    def open(self, address):
        new_tab = self.command("NewWindow", type="tab")["handle"]
        self.command("CloseWindow")
        self.command("SwitchToWindow", handle=new_tab)
        self.command("Navigate", url=address)

    def ask(self, expression):
        return self.command("ExecuteScript", script=f"return {expression}", args=[])

    def click(self, selector):
        self._click(self.command("FindElement", using="css selector", value=selector))

    def choose(self, name, label):
        options = f"[...document.getElementsByName({json.dumps(name)})[0].options]"
        self._click(self.ask(f"{options}.find(option => option.text == {json.dumps(label)})"))

    def press_escape(self):
        strokes = [{"type": kind, "value": "\ue00c"} for kind in ("keyDown", "keyUp")]
        self.command("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])


@contextlib.contextmanager
def firefox(program: str, profile: Path, *, scripts: bool = True) -> Iterator[FirefoxTab]:
    settings = FIREFOX_SETTINGS | {"javascript.enabled": scripts}
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in settings.items()))
    argv = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=os.environ | {"HOME": str(profile)}, **quiet) as process:
        try:
            port, deadline_s = profile / "MarionetteActivePort", time.monotonic() + PATIENCE_S
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline_s, f"{program} did not start"
                time.sleep(0.05)
            with socket.create_connection(("127.0.0.1", int(port.read_text()))) as connection:
                yield FirefoxTab(connection)
        finally:
            process.terminate()
