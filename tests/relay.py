"""A way to a loopback server that a test can cut."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = is_open = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self._port, self.url = int(url.rpartition(":")[2]), f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _address):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self._port)) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)) or not self.is_open:
                    return
                (server if source is client else client).sendall(data)

    def close(self):
        self.shutdown()
        self.server_close()
