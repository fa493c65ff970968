"""A real SPARQL server on loopback, behind a proxy that injects the live service's faults."""

import shutil
import subprocess
import sysconfig
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from kg.wikidata.people import PREFIXES
from tests.processes import free_port


def forward(port, method, path, body=None, headers=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@contextmanager
def oxigraph(*documents):
    """Serve these Turtle documents from memory, and give the port."""
    program, port = shutil.which("oxigraph", path=sysconfig.get_path("scripts")), free_port()
    server = subprocess.Popen(
        [program, "serve", "--bind", f"127.0.0.1:{port}"], stderr=subprocess.DEVNULL
    )
    try:
        for _ in range(300):
            try:
                forward(port, "GET", "/")
                break
            except ConnectionError:
                time.sleep(0.1)
        for document in documents:
            body = (PREFIXES + document).encode()
            status, reply = forward(
                port, "POST", "/store?default", body, {"Content-Type": "text/turtle"}
            )
            assert status < 300, reply
        yield port
    finally:
        server.kill()
        server.wait()


@contextmanager
def proxy(port):
    """Each request takes the next of `faults`: None, "cut", "drop", or (status, headers, body)."""
    state = SimpleNamespace(faults=[], requests=[], url=None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            (query,) = parse_qs(body.decode() or urlsplit(self.path).query)["query"]
            state.requests.append(
                SimpleNamespace(method=self.command, headers=self.headers, query=query)
            )
            fault = state.faults.pop(0) if state.faults else None
            if fault == "drop":
                return
            if isinstance(fault, tuple):
                status, headers, reply = fault
            else:
                status, reply = forward(port, self.command, self.path, body, dict(self.headers))
                headers = {"Content-Type": "application/sparql-results+json"}
            if fault == "cut":
                reply = reply[: len(reply) // 2] + b"SPARQL-QUERY: queryStr=...\nTimeoutException"
            self.send_response(status)
            for key, value in {**headers, "Content-Length": len(reply)}.items():
                self.send_header(key, str(value))
            self.end_headers()
            self.wfile.write(reply)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}/query"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
