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


def send(broker, topic, count):
    broker.create_topic(topic, partitions=2)
    payloads = [json.dumps(record(number)).encode() for number in range(count)]
    # NATS has subjects for keys.
    keys = None if broker.scheme == "nats" else [b"%d" % (number % KEYS) for number in range(count)]
    broker.produce(topic, payloads, keys=keys)
    return broker.url(topic)
