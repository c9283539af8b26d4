"""Something in the way between the sites and the coordinator: a CONNECT proxy on loopback that can be cut."""

import contextlib
import socket
import threading


class Proxy:
    """It connects only to loopback. `cut_after` ends each connection once it has carried so many bytes."""

    def __init__(self, password=None, cut_after=None):
        self.password, self.cut_after = password, cut_after
        self.targets, self.carried, self.cuts, self.is_down = [], 0, 0, False
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._open = set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _end(self._server)
        self.cut()

    def cut(self):
        for connection in list(self._open):
            _end(connection)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._server.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with contextlib.suppress(OSError), client:
            head = b""
            while not head.endswith(b"\r\n\r\n"):
                head += client.recv(1) or b"\r\n\r\n"
            if self.is_down or not head.startswith(b"CONNECT "):
                return
            if self.password is not None and self.password.encode() not in head:
                client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                return
            self.targets.append(head.split()[1].decode())
            with socket.create_connection(("127.0.0.1", int(self.targets[-1].rpartition(":")[2]))) as server:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                self._open |= {client, server}
                back = threading.Thread(target=self._carry, args=(server, client), daemon=True)
                back.start()
                self._carry(client, server)
                back.join()
                self._open -= {client, server}

    def _carry(self, source, sink):
        carried = 0
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                sink.sendall(data)
                carried, self.carried = carried + len(data), self.carried + len(data)
                if self.cut_after is not None and carried > self.cut_after:
                    self.cuts += 1
                    break
        _end(source)
        _end(sink)


def _end(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
