"""pulsar-client's failures, sorted by whether a retry can help."""

from headrace import ConfigError, HeadraceError, Unavailable

_NO_TOPIC = "Check the tenant, the namespace and the topic, or create them: Headrace never does."
_REMEDIES = {
    "AuthenticationError": "Check token, tls_cert or the oauth2_ options.",
    "AuthorizationError": "Grant this role consume on the topic.",
    "IncompatibleSchema": "Let the namespace accept consumers without a schema.",
    "InvalidTopicName": "Check the topic's name.",
    "InvalidUrl": "Check the address.",
    "NotAllowedError": "Check the subscription's name, and that the namespace allows Failover and Exclusive.",
    "SubscriptionNotFound": "It creates none: create NAME and NAME-hold, and set subscription=NAME.",
    "TopicNotFound": _NO_TOPIC,
}


class InUse(Unavailable):
    """A subscription has consumers of another type, or an Exclusive one."""


class Moving(Unavailable):
    """A topic is being unloaded, and is about to have an owner again."""


def failure(result: str, address: str, subject: str) -> HeadraceError:
    """The error for a result code, given by its name, that a request about `subject` ended in."""
    if result == "ConsumerBusy":
        return InUse(
            f"other consumers hold {subject} at {address}. Stop them, or name another with subscription=."
        )
    if result == "ServiceUnitNotReady":
        return Moving(f"Pulsar at {address} is not ready to serve {subject}. If that lasts, check its log.")
    if remedy := _REMEDIES.get(result):
        return ConfigError(f"Pulsar at {address} refused {subject} with {result}. {remedy}")
    return Unavailable(
        f"cannot reach Pulsar at {address} for {subject} ({result}). Check the address, the one that the "
        "broker advertises, and that it is running."
    )
