"""A server that takes notifications."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

SECRET = "hush-4b1d77e0"


class Inbox(HTTPServer):
    """What Apprise's json:// posts to."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.url, self.status, self.messages = f"json://127.0.0.1:{self.server_port}/{SECRET}", 200, []

    @property
    def news(self):
        return [message["title"].split()[-1] for message in self.messages]


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.messages.append(message)
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass
