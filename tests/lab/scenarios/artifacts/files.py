"""Serves the files of /srv on port 8000, also as a proxy for any other server.

Below /flaky/ the first answer is 503 and the second is cut short. Below /held/ an answer waits until
/srv/go exists.
"""

import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = ["cut", "busy"]


class Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.handle_one_request()

    def do_GET(self):
        fault = FAULTS.pop() if "/flaky/" in self.path and FAULTS else None
        while "/held/" in self.path and not os.path.exists("/srv/go"):
            time.sleep(0.1)
        path = "/srv/" + os.path.basename(self.path)
        if fault == "busy" or not os.path.isfile(path):
            return self.send_error(503 if fault else 404)
        with open(path, "rb") as file:
            body = file.read()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if fault else body)


ThreadingHTTPServer(("", 8000), Handler).serve_forever()
