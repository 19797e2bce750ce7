"""One stream, through JetStream's API."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from headrace import Checkpoint, ConfigError, TopicReplaced, Unavailable

from .connection import Link

_NO_STREAM, _NO_MESSAGE, _NOT_ENABLED = 10059, 10037, 10039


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
    config: Mapping[str, Any]

    @property
    def retention(self) -> str:
        return str(self.config["retention"])

    @property
    def limits_subjects(self) -> bool:
        return int(self.config.get("max_msgs_per_subject", -1)) > 0


class Stream:
    """`subjects` is the filter, and is empty if there is none."""

    def __init__(self, link: Link, name: str, subjects: Sequence[str]) -> None:
        self.link = link
        self.name = name
        self.subjects = subjects

    async def ask(self, verb: str, *names: str, **body: object) -> dict[str, Any]:
        subject = ".".join(("$JS.API", verb, self.name, *names))
        connection = await self.link.connection()
        raw = await connection.request(subject.encode(), json.dumps(body).encode() if body else b"")
        where = f"NATS at {self.link.address}"
        if raw is None:
            raise Unavailable(f"JetStream does not answer on {where}. Check that it runs with --jetstream.")
        answer: dict[str, Any] = json.loads(raw)
        if (error := answer.get("error")) is None:
            return answer
        code, cause = error.get("err_code", 0), error.get("description")
        if code == _NO_STREAM:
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
            created=info["created"], removed=max(first - 1, 0), last=last, config=info["config"]
        )

    async def state_for(self, checkpoint: Checkpoint) -> StreamState:
        """The state, provided that this is still the stream that `checkpoint` was made for."""
        try:
            state = await self.state()
        except Refused as error:
            if error.code == _NO_STREAM:
                raise TopicReplaced.of(self.name, "it has been deleted") from None
            raise
        if (then := checkpoint.topics.get(self.name)) and then != state.created:
            raise TopicReplaced.anew(self.name, then, state.created)
        return state

    async def next_from(self, sequence: int) -> int | None:
        """The first sequence, from this one on, that the stream holds and the filter lets through."""
        return message["seq"] if (message := await self.message_from(sequence)) else None

    async def message_from(self, sequence: int) -> dict[str, Any] | None:
        found = [await self._get(sequence, subject) for subject in self.subjects or [">"]]
        return min(filter(None, found), key=lambda message: message["seq"], default=None)

    async def next_from_each(self, sequences: Sequence[int]) -> list[int | None]:
        asked = await asyncio.gather(*map(self.next_from, sequences), return_exceptions=True)
        found = []
        for answer in asked:
            if isinstance(answer, BaseException):
                raise answer
            found.append(answer)
        return found

    async def last_before(self, moment: datetime) -> int:
        """By bisection, since a work queue allows no second consumer that could be started at a time."""
        state = await self.state()
        low, high = state.removed, state.last
        while low < high:
            middle = (low + high + 1) // 2
            message = await self._get(middle, ">")
            if message and datetime.fromisoformat(message["time"]) < moment:
                low = message["seq"]
            else:
                high = middle - 1
        return low

    async def _get(self, sequence: int, subject: str) -> dict[str, Any] | None:
        try:
            message: dict[str, Any] = (await self.ask("STREAM.MSG.GET", seq=sequence, next_by_subj=subject))[
                "message"
            ]
        except Refused as error:
            if error.code != _NO_MESSAGE:
                raise
            return None
        return message
