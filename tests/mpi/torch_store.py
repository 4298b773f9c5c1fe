"""A stand-in for the store that torchrun's agent keeps, with the queries that tagwire makes.

PyTorch is too large to fetch for every test run. docs/rust.md says how to try the real one.
"""

import contextlib
import socketserver
import struct
import threading
from collections.abc import Iterator

VALIDATE, SET, GET, ADD, WAIT = 0, 1, 3, 4, 6


@contextlib.contextmanager
def serve_store() -> Iterator[int]:
    """Yields the store's port on loopback."""
    keys: dict[bytes, bytes] = {}
    changed = threading.Condition()

    class Handler(socketserver.StreamRequestHandler):
        def number(self) -> int:
            return int(struct.unpack("q", self.rfile.read(8))[0])

        def text(self) -> bytes:
            return self.rfile.read(self.number())

        def handle(self) -> None:
            assert self.rfile.read(5) == struct.pack("=BI", VALIDATE, 0x3C85F7CE)
            with contextlib.suppress(ConnectionError):
                while code := self.rfile.read(1):
                    self.wfile.write(self.answer(code[0]))

        def answer(self, code: int) -> bytes:
            names = [self.text() for _ in range(self.number() if code == WAIT else 1)]
            value = self.text() if code == SET else b""
            amount = self.number() if code == ADD else 0
            with changed:
                changed.notify_all()
                if code == SET:
                    keys[names[0]] = value
                    return b""
                if code == ADD:
                    keys[names[0]] = b"%d" % (int(keys.get(names[0], 0)) + amount)
                    return struct.pack("q", int(keys[names[0]]))
                if code == GET:
                    return struct.pack("q", len(keys[names[0]])) + keys[names[0]]
                assert code == WAIT
                changed.wait_for(lambda: all(name in keys for name in names))
                return b"\0"

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()
