"""A web server that lets its load balancer turn away before it stops."""

import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

GREETING = os.environ["GREETING"]
stopping = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = f"{GREETING}\n".encode()
        self.send_response(503 if self.path == "/health" and stopping.is_set() else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 128


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    with Server(("", int(sys.argv[1])), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        signal.sigwait({signal.SIGTERM})
        stopping.set()
        time.sleep(1)  # Several health checks.
        server.shutdown()  # Leaving the block waits for the requests in hand.


main()
