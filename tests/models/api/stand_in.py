"""A chat completions server on loopback, which a test can make refuse, stall or limit its rate."""

import base64
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG_UP, STALL, TRICKLE = "hang up", "stall", "trickle"


class Asked(NamedTuple):
    """A request that the server has received."""

    number: int
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        return self.body["messages"][-1]["content"][-1]["text"]

    @property
    def question(self):
        return self.text.partition("\n")[0]

    @property
    def image(self):
        *images, _ = self.body["messages"][-1]["content"]
        return base64.b64decode(images[0]["image_url"]["url"].split(",")[1]) if images else None


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}}
    return 200, {}, {"model": "m-2027", "choices": [choice | {"finish_reason": finish_reason}]}


def error(status, message="no", code=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return status, headers, {"error": {"message": message, "type": code, "code": code}}


class StandIn(ThreadingHTTPServer):
    """`respond` maps an `Asked` to a status, headers and body, or to one of the faults above."""

    request_queue_size = 64

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.asked, self.answered = respond, [], []
        self.lock, self.is_closing = threading.Lock(), threading.Event()
        self.running = self.most_running = 0
        self.url = f"http://127.0.0.1:{self.server_port}/v1"


@contextmanager
def standing_in(respond):
    with StandIn(respond) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.is_closing.set()
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, content = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        with server.lock:
            asked = Asked(len(server.asked), self.path, dict(self.headers), json.loads(content))
            server.asked.append(asked)
            server.running += 1
            server.most_running = max(server.most_running, server.running)
        response = server.respond(asked)
        with server.lock:
            server.running -= 1
        with suppress(OSError):  # The client may have given up.
            self._send(asked, response)

    def _send(self, asked, response):
        if response == STALL:
            self.server.is_closing.wait()
        elif response == TRICKLE:
            self.send_response(200)
            self.end_headers()
            while not self.server.is_closing.wait(0.05):
                self.wfile.write(b" ")
        elif response != HANG_UP:
            status, headers, body = response
            content = body.encode() if isinstance(body, str) else json.dumps(body).encode()
            if status == 200:
                self.server.answered.append(asked)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass
