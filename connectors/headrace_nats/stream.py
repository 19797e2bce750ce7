"""One stream, through JetStream's API."""

import asyncio
import json
from base64 import b64decode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headrace import ConfigError, Unavailable

from .connection import Link
from .messages import nanoseconds
from .subjects import covers

NO_STREAM, _NO_MESSAGE, _NOT_ENABLED = 10059, 10037, 10039
# The answer that lists them takes about ten bytes for each.
_MOST_HOLES = 4_000_000
_MOST_SUBJECTS = 1000


class Refused(ConfigError):
    """The server refused a request, and would again. `code` is JetStream's number for the cause."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True, kw_only=True)
class StreamState:
    """Everything up to `removed` is gone, and `last` is the newest sequence that was ever given out."""

    created: str
    removed: int
    last: int
    messages: int
    size_bytes: int
    now_ns: int  # By the server's clock.
    config: Mapping[str, Any]

    @property
    def retention(self) -> str:
        return str(self.config["retention"])

    @property
    def limits_subjects(self) -> bool:
        return int(self.config.get("max_msgs_per_subject", -1)) > 0

    @property
    def holes(self) -> int:
        return self.last - self.removed - self.messages

    @property
    def max_age_ns(self) -> int:
        return int(self.config.get("max_age", 0))

    @property
    def is_full(self) -> bool:
        """Whether it is so near a limit that it may have dropped old messages for new ones."""
        limits = (
            (self.config.get("max_msgs", -1), self.messages),
            (self.config.get("max_bytes", -1), self.size_bytes),
        )
        return self.config.get("discard") != "new" and any(0 < 0.9 * most <= held for most, held in limits)


class Stream:
    """`subjects` is the filter, and is empty if there is none."""

    def __init__(self, link: Link, name: str, subjects: Sequence[str]) -> None:
        self.link = link
        self.name = name
        self.subjects = subjects
        # Pairs of creation times that have proved to be one stream's.
        self.aliases: set[tuple[str, str]] = set()

    def is_filtered(self, state: StreamState) -> bool:
        """Whether it may hold messages that the filter does not let through."""
        taken = state.config.get("subjects")
        if (
            self.subjects
            and taken
            and not any(state.config.get(key) for key in ("sources", "subject_transform"))
        ):
            return not all(any(covers(ours, subject) for ours in self.subjects) for subject in taken)
        return bool(self.subjects) and list(self.subjects) != [">"]

    async def ask(self, verb: str, *names: str, **body: object) -> dict[str, Any]:
        subject = ".".join((self.link.api_prefix, verb, self.name, *names))
        connection = await self.link.connection()
        raw = await connection.request(subject.encode(), json.dumps(body).encode() if body else b"")
        where = f"NATS at {self.link.address}"
        if raw is None:
            raise Unavailable(
                f"JetStream does not answer on {where}. Check that it runs with --jetstream, and any domain "
                "or api_prefix."
            )
        answer: dict[str, Any] = json.loads(raw)
        if (error := answer.get("error")) is None:
            return answer
        code, cause = error.get("err_code", 0), error.get("description")
        if code == NO_STREAM:
            remedy = "Check the spelling, or create it: Headrace never does."
            raise Refused(f"{where} has no stream {self.name!r}. {remedy}", code)
        if error["code"] >= 500 and code != _NOT_ENABLED:
            raise Unavailable(f"{where} cannot serve {subject} now: {cause}. Check the server's log.")
        raise Refused(f"{where} refused {subject}: {cause}. Check the stream's and account's limits.", code)

    async def state(self) -> StreamState:
        info = await self.ask("STREAM.INFO")
        if "cluster" in info and not info["cluster"].get("leader"):
            raise Unavailable(f"the stream {self.name} has no leader. Check that most of its servers run.")
        first, last = info["state"]["first_seq"], info["state"]["last_seq"]
        return StreamState(
            created=info["created"],
            removed=max(first - 1, 0),
            last=last,
            messages=info["state"]["messages"],
            size_bytes=info["state"]["bytes"],
            now_ns=nanoseconds(info["ts"]),
            config=info["config"],
        )

    async def holes(self, state: StreamState) -> list[int]:
        """The sequences that are gone from between its first and its last, unless they are too many."""
        if not 0 < state.holes <= _MOST_HOLES:
            return []
        return list((await self.ask("STREAM.INFO", deleted_details=True))["state"].get("deleted") or ())

    async def stored_at(self, sequence: int) -> int | None:
        """In nanoseconds, or None if it has no such message."""
        message = await self.get(sequence, ">") if sequence else None
        return nanoseconds(message["time"]) if message and message["seq"] == sequence else None

    async def last_rollup(self, state: StreamState) -> int:
        """The sequence of the last message that may have replaced earlier ones, or 0."""
        if not state.config.get("allow_rollup_hdrs"):
            return 0
        subjects = (await self.ask("STREAM.INFO", subjects_filter=">"))["state"].get("subjects") or {}
        if len(subjects) > _MOST_SUBJECTS:
            return state.last
        # It is the first that its subject has left.
        firsts = filter(None, [await self.get(1, subject) for subject in subjects])
        return max((m["seq"] for m in firsts if b"\nNats-Rollup:" in b64decode(m.get("hdrs", ""))), default=0)

    async def next_from(self, sequence: int) -> int | None:
        """The first sequence, from this one on, that the stream holds and the filter lets through."""
        return message["seq"] if (message := await self.message_from(sequence)) else None

    async def message_from(self, sequence: int) -> dict[str, Any] | None:
        found = [await self.get(sequence, subject) for subject in self.subjects or [">"]]
        return min(filter(None, found), key=lambda message: message["seq"], default=None)

    async def next_from_each(self, sequences: Sequence[int]) -> list[int | None]:
        asked = await asyncio.gather(*map(self.next_from, sequences), return_exceptions=True)
        found = []
        for answer in asked:
            if isinstance(answer, BaseException):
                raise answer
            found.append(answer)
        return found

    async def last_before(self, moment_ns: int) -> int:
        """By bisection, since a work queue allows no second consumer that could be started at a time."""
        state = await self.state()
        low, high = state.removed, state.last
        while low < high:
            middle = (low + high + 1) // 2
            message = await self.get(middle, ">")
            if message and nanoseconds(message["time"]) < moment_ns:
                low = message["seq"]
            else:
                high = middle - 1
        return low

    async def get(self, sequence: int, subject: str) -> dict[str, Any] | None:
        try:
            message: dict[str, Any] = (await self.ask("STREAM.MSG.GET", seq=sequence, next_by_subj=subject))[
                "message"
            ]
        except Refused as error:
            if error.code != _NO_MESSAGE:
                raise
            return None
        return message
