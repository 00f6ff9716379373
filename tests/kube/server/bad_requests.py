"""Requests that no client library would send, for servers on loopback."""

import asyncio
import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from aliquot.kube.server.serving import listening

BOMB = gzip.compress(b" " * 2**25, 1)


def request(path, body=b"", *headers, method="POST"):
    framed = any(header.startswith(("Content-Length", "Transfer-Encoding")) for header in headers)
    lines = [f"{method} {path} HTTP/1.1", "Host: here", *headers, *([] if framed else [f"Content-Length: {len(body)}"])]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + body


def broken_http(path, method):
    """Each of these is due a 400."""

    def ask(*headers, body=b"", path=path):
        return request(path, body, *headers, method=method)

    return [
        b"\x16\x03\x01\x02\x00\x01\x00\r\n\r\n",
        f"{method} {path} HTTP/9\r\n\r\n".encode(),
        ask(path="/" + "x" * 10_000),
        ask(path="http://[/"),
        ask(path="http://here:port/"),
        ask("No colon"),
        ask("X: \x00"),
        ask("X: " + "x" * 10_000),
        ask(*["X: y"] * 500),
        ask("Content-Length: -1"),
        ask("Content-Length: " + "9" * 50),
        ask("Content-Length: 1", "Content-Length: 2"),
        ask("Transfer-Encoding: chunked", body=b"zz\r\n"),
    ]


def connect(port, data):
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    connection.sendall(data)
    return connection


def answer(connection):
    """The status and the body, or no status if the server hung up."""
    with connection, connection.makefile("rb") as stream:
        if not (first := stream.readline()):
            return None, b""
        headers = dict(line.lower().split(b":", 1) for line in iter(stream.readline, b"\r\n"))
        return int(first.split()[1]), stream.read(int(headers[b"content-length"]))


def send(port, data):
    return answer(connect(port, data))


@contextmanager
def served(app):
    """Yields the port."""
    done = threading.Event()

    async def serve():
        async with listening(app, listener):
            await asyncio.to_thread(done.wait)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        serving = pool.submit(asyncio.run, serve())
        try:
            yield listener.getsockname()[1]
        finally:
            done.set()
            serving.result()
