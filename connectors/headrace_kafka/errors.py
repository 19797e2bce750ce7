"""aiokafka's errors, sorted by whether a retry can help."""

from collections.abc import Iterator
from contextlib import contextmanager

from aiokafka import errors

from headrace import ConfigError, Unavailable

_REMEDIES = {
    errors.TopicAuthorizationFailedError: "Grant this user Read and Describe on the topic.",
    errors.GroupAuthorizationFailedError: "Grant this user Read on the group, or name another with group=.",
    errors.InvalidSessionTimeoutError: "Set session_timeout within the broker's group.*.session.timeout.ms.",
    errors.InconsistentGroupProtocolError: "Other consumers are in the group; stop them or name another.",
    errors.InvalidTopicError: "A topic's name has only letters, digits, dots, dashes and underscores.",
    errors.UnsupportedCodecError: "Install the codecs: pip install 'headrace[kafka]'.",
}


@contextmanager
def translated(address: str) -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, TimeoutError, OSError) as error:
        name = type(error).__name__
        if remedy := _REMEDIES.get(type(error)):
            raise ConfigError(f"Kafka at {address} refused us with {name}. {remedy}") from error
        raise Unavailable(
            f"cannot reach Kafka at {address} ({name}). Check the address, the listeners that the broker "
            "advertises, and that it is running."
        ) from error


def check(code: int, subject: str) -> None:
    if code:
        raise errors.for_code(code)(subject)
