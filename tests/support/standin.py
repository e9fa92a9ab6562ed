"""What the stand-ins for model APIs share. They listen on loopback, and no model is behind them.

A script is a list of replies, served one for each request; the last one repeats. A reply may be a function
of the request, which is how concurrent conversations are told apart.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class StandIn(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler, unscripted):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self.script(unscripted)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def script(self, *replies):
        """Replace the script, and forget the requests so far."""
        self._script = list(replies)
        self.requests = []

    def reply_to(self, request):
        with self._lock:
            self.requests.append(request)
            reply = self._script.pop(0) if len(self._script) > 1 else self._script[0]
        return reply(request) if callable(reply) else reply


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _event(self, kind, **data):
        self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n".encode())

    def _json(self, status, value, headers=None):
        raw = json.dumps(value).encode()
        self._head(status, {"content-type": "application/json", "content-length": str(len(raw)), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(raw)
