"""aiokafka's errors, sorted by whether a retry can help."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka import errors

from headrace import ConfigError, HeadraceError, SourceChanged, Unavailable

# The codes that the protocol marks as retriable, of which aiokafka knows only some.
RETRIABLE = frozenset(
    (2, 3, 5, 6, 7, 9, 13, 14, 15, 16, 19, 20, 41, 51, 56, 70, 71, 72, 74, 75, 78, 80, 83, 84, 88, 89, 100,
     103, 106)
)  # fmt: skip
# A member that meets one of these joins its group again.
_REJOIN = (errors.UnknownMemberIdError, errors.IllegalGenerationError, errors.RebalanceInProgressError)
_NETWORK = (
    errors.KafkaConnectionError,
    errors.NodeNotReadyError,
    errors.KafkaTimeoutError,
    errors.StaleMetadata,
    errors.CorrelationIdError,
    errors.RequestTimedOutError,
    TimeoutError,
    OSError,
)
_REMEDIES = {
    errors.TopicAuthorizationFailedError: "Grant this user Read and Describe on the topic.",
    errors.GroupAuthorizationFailedError: "Grant this user Read on the group, or name another with group=.",
    errors.InvalidSessionTimeoutError: "Set session_timeout within the broker's group.*.session.timeout.ms.",
    errors.InconsistentGroupProtocolError: "Other consumers are in the group; stop them or name another.",
    errors.InvalidTopicError: "A topic's name has only letters, digits, dots, dashes and underscores.",
    errors.UnsupportedCodecError: "Install the codecs: pip install 'headrace[kafka]'.",
}


def unwrapped(error: Any) -> Any:
    """aiokafka's background tasks wrap whatever ends them, even a lost connection, in a bare `KafkaError`."""
    while type(error) is errors.KafkaError and isinstance(error.__cause__, errors.KafkaError | OSError):
        error = error.__cause__
    return error


@contextmanager
def translated(address: str) -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, TimeoutError, OSError) as raised:
        error = unwrapped(raised)
        name = type(error).__name__
        if remedy := _REMEDIES.get(type(error)):
            raise ConfigError(f"Kafka at {address} refused us with {name}. {remedy}") from error
        if isinstance(error, _NETWORK):
            raise Unavailable(
                f"cannot reach Kafka at {address} ({name}). Check the address, the listeners that the broker "
                "advertises, and that it is running."
            ) from error
        if error.retriable or getattr(error, "errno", None) in RETRIABLE or isinstance(error, _REJOIN):
            raise Unavailable(f"Kafka at {address} cannot serve us just now: {error}") from error
        raise HeadraceError(f"Kafka at {address} failed with {error}. See the broker's log.") from error


def check(code: int, subject: str) -> None:
    if code:
        error = errors.for_code(code)(f"code {code} for {subject}")
        error.errno = code
        raise error


def fetch_failure(code: int, partition: str, offset: int) -> HeadraceError:
    answer = f"{errors.for_code(code).__name__} (code {code})"
    said = f"Kafka answered a fetch of {partition} at offset {offset} with {answer}"
    return (Unavailable if code in RETRIABLE else HeadraceError)(f"{said}. See the broker's log.")


def out_of_order(partition: str, offset: int) -> HeadraceError:
    return HeadraceError(
        f"the offsets of {partition} fall somewhere after {offset}, so the broker's copy is damaged. Elect "
        "another replica, or restore that segment."
    )


def unreadable(partition: str, first: int, last: int, error: Exception) -> HeadraceError:
    if remedy := _REMEDIES.get(type(error)):
        return ConfigError(f"offset {first} of {partition} cannot be read: {error}. {remedy}")
    return SourceChanged(
        f"offsets {first} to {last} of {partition} cannot be read ({type(error).__name__}). If that stays so "
        "after a restart, the broker's copy is damaged: elect another replica, or backfill them from their "
        "origin.",
        partition=partition,
        resume=str(last),
    )
