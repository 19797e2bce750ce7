"""A folder on S3, through pyarrow's own client, which finds credentials as the AWS tools do."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import IO, Any
from urllib.parse import urlsplit

from headrace.contracts import is_loopback
from headrace_checkpoint import ConfigError, HeadraceError, ThirdPartyUnavailable

from .stores import Store, is_ours, is_visible

_REFUSED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET|HTTP status (301|403)"
)
CONNECT_TIMEOUT_S, REQUEST_TIMEOUT_S = 3, 60


class S3Store(Store):
    def __init__(self, bucket: str, folder: str) -> None:
        self._bucket = bucket
        self._folder = f"{bucket}/{folder}"
        # Beside the folder and not in it, since some readers take every key under a prefix.
        parent, _, name = self._folder.rpartition("/")
        self._staging = f"{parent}/_headrace/{name}"

    def check(self) -> None:
        with self._errors():
            if not self._exists(self._bucket):
                raise ConfigError(f"there is no bucket {self._bucket!r}. Check its name, or create it.")

    def write(self, name: str, blocks: Iterable[bytes]) -> None:
        path = f"{self._staging}/{name}"
        with self._errors(), self._client.open_output_stream(path, compression=None) as stream:
            for block in blocks:
                stream.write(block)

    def move(self, name: str, target: str) -> None:
        source, path = f"{self._staging}/{name}", f"{self._folder}/{target}"
        with self._errors():
            # Never copied twice if that can be helped: a reader of the first copy could be cut short.
            if not self._exists(path):
                self._copy(source, path)
        self.delete(name)

    def has(self, target: str) -> bool:
        with self._errors():
            return self._exists(f"{self._folder}/{target}")

    def check_movable(self, name: str, target: str) -> None:
        """A move is a copy and a deletion. Only another's newer file shows a compaction between them."""
        source, path = f"{self._staging}/{name}", f"{self._folder}/{target}"
        with self._errors():
            if self._exists(path) or (staged_at := self._client.get_file_info(source).mtime) is None:
                return
            others = [
                entry.path
                for entry in self._list(path.rpartition("/")[0], recursive=True)
                if entry.mtime >= staged_at.replace(microsecond=0) and not is_ours(entry.path)
            ]
        if others:
            raise HeadraceError(
                f"s3://{path} was being put in place when its pipeline ended. It is not there, and may have "
                f"been compacted into s3://{others[0]}. If that holds its rows, delete s3://{source}; "
                f"otherwise copy it to s3://{path}. Then start again."
            )

    def files(self) -> Iterator[tuple[str, int]]:
        with self._errors():
            for entry in self._list(self._folder, recursive=True):
                if entry.extension == "parquet" and is_visible(path := entry.path[len(self._folder) + 1 :]):
                    yield path, entry.size

    @contextmanager
    def read(self, target: str) -> Iterator[IO[bytes]]:
        with self._errors(), self._client.open_input_file(f"{self._folder}/{target}") as file:
            yield file

    def replace(self, name: str, target: str) -> None:
        source, path = f"{self._staging}/{name}", f"{self._folder}/{target}"
        with self._errors():
            if self._exists(path):
                self._copy(source, path)
        self.delete(name)

    def _copy(self, source: str, path: str) -> None:
        try:
            self._client.copy_file(source, path)
        except OSError:
            if self._exists(source):
                raise

    def notes(self) -> dict[str, bytes]:
        found = {}
        with self._errors():
            for entry in self._list(f"{self._staging}/.writers"):
                with self._client.open_input_stream(entry.path, compression=None) as stream:
                    found[entry.base_name.removesuffix(".json")] = stream.read()
        return found

    def write_note(self, name: str, content: bytes) -> None:
        self.write(f".writers/{name}.json", [content])

    def delete(self, name: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            self._client.delete_file(f"{self._staging}/{name}")

    def staged(self) -> set[str]:
        with self._errors():
            return {entry.base_name for entry in self._list(self._staging)}

    def _list(self, folder: str, *, recursive: bool = False) -> list[Any]:
        from pyarrow.fs import FileSelector

        listed = self._client.get_file_info(FileSelector(folder, allow_not_found=True, recursive=recursive))
        return [entry for entry in listed if entry.is_file]

    @cached_property
    def _client(self) -> Any:
        return s3_filesystem()

    def _exists(self, path: str) -> bool:
        from pyarrow.fs import FileType

        return bool(self._client.get_file_info(path).type != FileType.NotFound)

    def _errors(self) -> AbstractContextManager[None]:
        return s3_errors(f"s3://{self._folder}", also=f" and in s3://{self._staging}")


def s3_region() -> str | None:
    return _setting("AWS_REGION", "AWS_DEFAULT_REGION")


def s3_endpoint() -> str | None:
    if endpoint := _setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"):
        parts = urlsplit(endpoint)
        if parts.scheme not in ("http", "https") or not parts.netloc or "@" in parts.netloc:
            raise ConfigError("AWS_ENDPOINT_URL must look like https://host:port, with no credentials")
        # A request is only signed with the secret key, but it carries a session token as it is.
        is_exposed = parts.scheme == "http" and not is_loopback(parts.netloc)
        if is_exposed and _setting("AWS_SESSION_TOKEN") and _setting("AWS_ALLOW_HTTP") != "true":
            raise ConfigError(
                f"AWS_SESSION_TOKEN would go to {parts.netloc} unencrypted, so it was not sent. Use "
                "https://, or set AWS_ALLOW_HTTP=true if that network can be trusted."
            )
        return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
    return None


def s3_filesystem() -> Any:
    from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

    settings: dict[str, Any] = {"region": s3_region()}
    if endpoint := s3_endpoint():
        settings["scheme"], _, settings["endpoint_override"] = endpoint.partition("://")
    return S3FileSystem(
        **settings,
        background_writes=False,  # Or a whole file could queue up in memory.
        connect_timeout=CONNECT_TIMEOUT_S,
        request_timeout=REQUEST_TIMEOUT_S,
        retry_strategy=AwsStandardS3RetryStrategy(max_attempts=2),  # The pipeline does the waiting.
    )


@contextmanager
def s3_errors(folder: str, *, also: str = "") -> Iterator[None]:
    """Turn pyarrow's `OSError` into an error that says whether a retry can help."""
    try:
        yield
    except OSError as error:
        # What follows the colon is the server's own text, which can quote a key or a token.
        found = re.search(r"AWS Error (.*?) during (\w+)", str(error))
        cause = f"{found[1]} during {found[2]}" if found else type(error).__name__
        if _REFUSED.search(cause):
            raise ConfigError(
                f"S3 refused a request for {folder}: {cause}. Check the credentials and AWS_REGION, and "
                f"that they may list, read, write and delete there{also}. Nothing is lost."
            ) from None
        raise ThirdPartyUnavailable(
            "S3", f"cannot use {folder}: {cause}. Check the network and AWS_ENDPOINT_URL."
        ) from None


def _setting(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
