"""An HTTP server on loopback that answers as a test says, to stand in for S3 or the model hub."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Request(BaseHTTPRequestHandler):
    def handle_any(self):
        with suppress(ConnectionError):
            self.server.answer(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    @property
    def length(self):
        return int(self.headers.get("Content-Length", 0))

    def begin_reply(self, status, length, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": str(length), "ETag": '"tag"', **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status, body=b"", headers=()):
        self.rfile.read(self.length)
        self.begin_reply(status, len(body), headers)
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def answering(answer):
    """Yield the URL of a server that calls `answer` with each `Request`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Request) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
