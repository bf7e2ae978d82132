"""A web server that knows nothing of the cluster, and ends at once when it is told to."""

import os
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = f"{os.environ['GREETING']}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 128


Server(("", int(os.environ["PORT"])), Handler).serve_forever()
