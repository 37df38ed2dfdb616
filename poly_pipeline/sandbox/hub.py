"""A made-up Hugging Face hub, with data sets to list and to download."""

import hashlib
import re
from urllib.parse import unquote

from poly_pipeline.sandbox.wire import Request, Response, as_json

_COMMIT = "c0" * 20


class Hub:
    def __init__(self) -> None:
        self.datasets: dict[str, dict[str, bytes]] = {}  # by OWNER/NAME, each file's content by its path

    def answer(self, request: Request) -> Response:
        asked = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)/(tree|resolve)/[^/]+/?(.*)", unquote(request.route))
        if not asked or asked[1] not in self.datasets:
            return as_json({"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        files = self.datasets[asked[1]]
        path = asked[3]
        found = [name for name in files if name.startswith(path)]
        if asked[2] == "tree" and found:
            listed = [
                {"type": "file", "path": name, "size": len(files[name]), "oid": _oid(files[name])} for name in found
            ]
            return as_json(listed)
        if path not in files:
            return as_json({"error": "Entry not found"}, 404, {"X-Error-Code": "EntryNotFound"})
        content = files[path]
        headers = {"X-Repo-Commit": _COMMIT, "ETag": f'"{_oid(content)}"'}
        if rest := re.fullmatch(r"bytes=(\d+)-", request.headers.get("Range", "")):
            whole = f"bytes {rest[1]}-{len(content) - 1}/{len(content)}"
            return Response(206, content[int(rest[1]) :], headers | {"Content-Range": whole})
        return Response(200, content, headers)


def _oid(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
