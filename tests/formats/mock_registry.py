"""A registry that answers as Confluent's API describes, and fails on demand."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote
from uuid import UUID


def refer(name, subject):
    return {"name": name, "subject": subject, "version": 1}


class MockRegistry(ThreadingHTTPServer):
    """`fault` is a status and a body, or a function that gets the request's handler."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.requests = [], {}, []
        self.credentials = self.fault = None
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()

    def add(self, schema, *, subject="s", **details):
        """Returns the header of a payload that is written with it."""
        self.schemas.append({"schema": schema if isinstance(schema, str) else json.dumps(schema), **details})
        self.subjects.setdefault(subject, []).append(len(self.schemas))
        return b"\0" + len(self.schemas).to_bytes(4)

    def answer(self, path, posted):
        match [unquote(part) for part in path.partition("?")[0].strip("/").split("/")]:
            case ["schemas", "types"]:
                return 200, ["AVRO", "JSON", "PROTOBUF"]
            case ["schemas", "ids", number] if 0 < int(number) <= len(self.schemas):
                return 200, self.schemas[int(number) - 1]
            case ["schemas", "guids", guid] if 0 < UUID(guid).int <= len(self.schemas):
                return 200, self.schemas[UUID(guid).int - 1]
            case ["schemas", "guids", guid, "ids"]:
                return 200, [{"context": ".other", "id": 999}, {"context": ".", "id": UUID(guid).int}]
            case ["schemas", "ids", number, "versions"]:
                return 200, [
                    {"subject": subject, "version": numbers.index(int(number)) + 1}
                    for subject, numbers in self.subjects.items()
                    if int(number) in numbers
                ]
            case ["schemas", "ids" | "guids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case ["subjects", subject, "versions"] if posted is None and subject in self.subjects:
                return 200, list(range(1, len(self.subjects[subject]) + 1))
            case ["subjects", subject, "versions"] if posted:
                self.add(subject=subject, **posted)
                return 200, self._version(subject, len(self.subjects[subject]))
            case ["subjects", subject, *_] if subject not in self.subjects:
                return 404, {"error_code": 40401, "message": "Subject not found"}
            case ["subjects", subject]:
                return 200, self._version(subject, len(self.subjects[subject]))
            case ["subjects", subject, "versions", version]:
                return 200, self._version(subject, int(version))
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _version(self, subject, version):
        number = self.subjects[subject][version - 1]
        ids = {"id": number, "guid": str(UUID(int=number))}
        return {"subject": subject, "version": version, **ids, **self.schemas[number - 1]}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self, posted=None):
        registry = self.server
        registry.requests.append(self.path)
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if callable(fault := registry.fault):
            return fault(self)
        if registry.credentials not in (None, given):
            fault = 401, {"error_code": 401, "message": f"{given} is not welcome"}
        status, body = fault or registry.answer(self.path, posted)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        return self.wfile.write(body)

    def do_POST(self):
        self.do_GET(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def log_message(self, *arguments):
        pass
