"""A loopback stand-in for the Hub: repositories, branches, commits and downloads. No LFS, Xet or authentication."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

USER = "user"
LICENSES = ("mit", "cc-by-4.0")
REPO = r"([^/]+/[^/]+)"


class Missing(Exception):
    """Holds the Hub's error code."""


class Invalid(Exception):
    """A card's metadata."""


class Repo:
    def __init__(self, private):
        self.private, self.messages = private, []
        self.trees, self.branches = {"0" * 40: {}}, {"main": "0" * 40}

    def sha(self, revision):
        sha = self.branches.get(revision or "main", revision)
        if sha not in self.trees:
            raise Missing("RevisionNotFound")
        return sha

    def files(self, revision="main"):
        return self.trees[self.sha(revision)]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def repo(self, name):
        if name not in self.server.repos:
            raise Missing("RepoNotFound")
        return self.server.repos[name]

    def create(self):
        request = json.loads(self.body)
        name = f"{request.get('organization') or USER}/{request['name']}"
        self.server.repos.setdefault(name, Repo(request.get("visibility") == "private" or bool(request.get("private"))))
        return {"url": f"{self.server.url}/{name}"}

    def validate(self):
        if (license := re.search(r"^license: (.*)", json.loads(self.body)["content"], re.MULTILINE)) and license[
            1
        ] not in LICENSES:
            raise Invalid(f'"license" must be one of [{", ".join(LICENSES)}]')
        return {}

    def branch(self, name, branch):
        self.repo(name).branches.setdefault(branch, self.repo(name).sha("main"))
        return {}

    def preupload(self, name):
        files = json.loads(self.body)["files"]
        return {"files": [{"path": file["path"], "uploadMode": "regular", "shouldIgnore": False} for file in files]}

    def commit(self, name, branch):
        repo, (header, *changes) = self.repo(name), [json.loads(line)["value"] for line in self.body.splitlines()]
        files = repo.files(branch) | {c["path"]: "content" in c and base64.b64decode(c["content"]) for c in changes}
        files = {path: data for path, data in files.items() if data is not False}  # a deletion has no content
        sha = repo.branches[branch] = f"{len(repo.trees):040x}"
        repo.trees[sha] = files
        repo.messages.append(header["summary"])
        return {"commitUrl": f"{self.server.url}/{name}/commit/{sha}", "commitOid": sha}

    def info(self, name, revision):
        repo = self.repo(name)
        return {"id": name, "sha": repo.sha(revision), "siblings": [{"rfilename": f} for f in repo.files(revision)]}

    def tree(self, name, revision, folder):
        files = {path: data for path, data in self.repo(name).files(revision).items() if path.startswith(folder or "")}
        return [{"type": "file", "path": path, "size": len(data), "oid": digest(data)} for path, data in files.items()]

    def resolve(self, name, revision, path):
        self.reply_headers["X-Repo-Commit"] = self.repo(name).sha(revision)
        if (data := self.repo(name).files(revision).get(path)) is None:
            raise Missing("EntryNotFound")
        self.reply_headers["ETag"] = f'"{digest(data)}"'
        return data

    ROUTES = (
        ("/api/repos/create", create),
        ("/api/validate-yaml", validate),
        (f"/api/models/{REPO}/branch/(.+)", branch),
        (f"/api/models/{REPO}/preupload/.+", preupload),
        (f"/api/models/{REPO}/commit/(.+)", commit),
        (f"/api/models/{REPO}/tree/([^/]+)(?:/(.+))?", tree),
        (f"/api/models/{REPO}(?:/revision/(.+))?", info),
        (f"/{REPO}/resolve/([^/]+)/(.+)", resolve),
    )

    def route(self, path):
        for pattern, answer in self.ROUTES:
            if match := re.fullmatch(pattern, path):
                return answer(self, *match.groups())
        raise Missing("RepoNotFound")

    def do_GET(self):
        self.body, self.reply_headers = self.rfile.read(int(self.headers.get("Content-Length", 0))), {}
        try:
            status, reply = 200, self.route(unquote(urlsplit(self.path).path))
        except Missing as error:
            status, reply, self.reply_headers["X-Error-Code"] = 404, {"error": str(error)}, str(error)
        except Invalid as error:
            status, reply = 400, {"errors": [{"message": str(error)}]}
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for key, value in {**self.reply_headers, "Content-Length": str(len(data))}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_HEAD = do_POST = do_GET


def digest(data):
    return hashlib.sha1(data).hexdigest()


@contextmanager
def serving():
    """A server with a `url` and its `repos`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
