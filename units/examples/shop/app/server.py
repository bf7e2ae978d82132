"""Serves the page on $PORT, and reads its settings again on SIGHUP."""

import os
import signal
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from string import Template

from database import ask

PAGE = Template(Path(__file__).with_name("page.txt").read_text())
settings: dict[str, str] = {}


def read_settings(*_: object) -> None:
    settings.update(tomllib.loads(Path(os.environ["FLEET_CONFIG"], "shop.toml").read_text()))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = PAGE.substitute(settings, offer=ask("GET", "offer")).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


read_settings()
signal.signal(signal.SIGHUP, read_settings)
ThreadingHTTPServer(("", int(os.environ["PORT"])), Handler).serve_forever()
