"""The records behind the stored samples. Like those, they never change."""

import json

# The samples hold the first of them; a later run is given all.
STORED, ALL = 40, 60
REFUSED = 7
KEYS = 10
# Of the shared stream, published ahead of its floor by another pipeline.
AHEAD = (42, 43, 47)


def record(number):
    return {"id": number, "cents": "many" if number == REFUSED else number * 100, "note": f"é {number}"}


CHANGE_COLUMNS = "id:integer,lsn:integer"


def change(number, has_time):
    """Debezium's. Those that the samples lack repeat old ones, as after a restart, except for the last."""
    lsn = number - STORED if STORED <= number < ALL - 1 else number
    source = {"connector": "postgresql", "name": "shop", "db": "shop", "schema": "public", "table": "items"}
    after = {"id": number % KEYS, "lsn": lsn}
    source |= {"lsn": lsn + 1, "snapshot": "false"}
    if has_time:  # Without it, a repeat looks like a later change in a log that has started again.
        source["ts_ms"] = 1_769_850_000_000 + 1000 * lsn
    return {"before": None, "after": after, "op": "u", "source": source}


def send_changes(broker, count, *, has_time=False, **topic_settings):
    topic = broker.create_topic("stored_items", **topic_settings)
    keys = [b'{"id": %d}' % (number % KEYS) for number in range(count)]
    payloads = [json.dumps(change(number, has_time)).encode() for number in range(count)]
    broker.produce(topic, payloads, keys=keys)
    return broker.url(topic)


def send(broker, topic, count):
    broker.create_topic(topic, partitions=2)
    payloads = [json.dumps(record(number)).encode() for number in range(count)]
    # NATS has subjects for keys.
    keys = None if broker.scheme == "nats" else [b"%d" % (number % KEYS) for number in range(count)]
    broker.produce(topic, payloads, keys=keys)
    return broker.url(topic)
