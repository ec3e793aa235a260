"""HTTP servers on loopback: files, a chart repository and an OCI registry."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.types, self.requests = {}, {}, []
        self.cut_after = None  # Drop the next large download after so many bytes.
        self.authorization, self.challenge = None, 'Basic realm="test"'
        self.headers = {}  # By path, more of them.
        self.scheme = "http"

    @property
    def host(self):
        return f"127.0.0.1:{self.server_port}"

    @property
    def url(self):
        return f"{self.scheme}://{self.host}"

    def publish_chart(self, archive, name, version):
        """In a chart repository at /charts, and in a registry under /mirror."""
        content = archive.read_bytes()
        self.files[f"/charts/{archive.name}"] = content
        entry = {"apiVersion": "v2", "name": name, "version": version, "urls": [archive.name]}
        self.files["/charts/index.yaml"] = json.dumps({"apiVersion": "v1", "entries": {name: [entry]}}).encode()

        def blob(section, media_type, data):
            digest = "sha256:" + hashlib.sha256(data).hexdigest()
            path = f"/v2/mirror/{name}/{section}/{digest}"
            self.files[path], self.types[path] = data, media_type
            return {"mediaType": media_type, "digest": digest, "size": len(data)}

        config = blob("blobs", "application/vnd.cncf.helm.config.v1+json", json.dumps(entry).encode())
        layer = blob("blobs", "application/vnd.cncf.helm.chart.content.v1.tar+gzip", content)
        manifest_type = "application/vnd.oci.image.manifest.v1+json"
        manifest = json.dumps({"schemaVersion": 2, "mediaType": manifest_type, "config": config, "layers": [layer]})
        blob("manifests", manifest_type, manifest.encode())
        tagged = f"/v2/mirror/{name}/manifests/{version}"
        self.files[tagged], self.types[tagged] = manifest.encode(), manifest_type
        self.files["/v2/"] = b"{}"
        self.files[f"/v2/mirror/{name}/tags/list"] = json.dumps({"name": name, "tags": [version]}).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append((path, self.headers.get("Range")))
        if server.authorization not in (None, self.headers.get("Authorization")):
            return self._head(401, b"", {"WWW-Authenticate": server.challenge})
        if path not in server.files:
            return self._head(404, b"", {})
        whole, start = server.files[path], int((self.headers.get("Range") or "=0-").partition("=")[2][:-1])
        headers = {
            "Content-Type": server.types.get(path, "application/octet-stream"),
            "Docker-Content-Digest": "sha256:" + hashlib.sha256(whole).hexdigest(),
            **server.headers.get(path, {}),
        }
        body = self._head(206 if start else 200, whole[start:], headers)
        if server.cut_after and len(body) > server.cut_after:
            body, server.cut_after = body[: server.cut_after], None
        return body

    def _head(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(tls=None):
    with FileServer() as server:
        if tls:
            server.socket, server.scheme = tls.wrap_socket(server.socket, server_side=True), "https"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
