#!/usr/bin/python3
"""serve NAME VERSION: answers "NAME VERSION" on $PORT, and dies at once when it is stopped.

It answers 500 in the version "broken", and at /health while /run/sick/NAME exists. /slow/N takes N
seconds. In the version "proxied" it expects the PROXY protocol, and answers the client's address.
"""

import os
import socket
import sys
import time
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

NAME, VERSION = sys.argv[1:3]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    answer = f"{NAME} {VERSION}"

    def handle(self):
        if VERSION == "proxied":
            head = self.rfile.read(16)
            addresses = self.rfile.read(int.from_bytes(head[14:], "big"))
            self.answer = ".".join(map(str, addresses[:4]))
        super().handle()

    def do_GET(self):
        if self.path.startswith("/slow/"):
            time.sleep(float(self.path[6:]))
        is_sick = self.path == "/health" and os.path.exists(f"/run/sick/{NAME}")
        body = f"{self.answer}\n".encode()
        self.send_response(500 if is_sick or VERSION == "broken" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Server(ThreadingTCPServer):
    address_family = socket.AF_INET6
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128


Server(("::", int(os.environ["PORT"])), Handler).serve_forever()
