"""What the tests of the NATS connector share."""

from nats import connect


async def receive(nats, stream, durable, count, *, acknowledge):
    """As another client of the durable."""
    async with await connect(f"nats://{nats.address}") as client:
        inbox = await client.subscribe(client.new_inbox())
        for _ in range(count):
            pull = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{durable}"
            await client.publish(pull, b"1", reply=inbox.subject)
            message = await inbox.next_msg(timeout=60)
            if acknowledge:
                await message.ack_sync(timeout=60)


def add_durable(nats, stream, name, /, **config):
    config = {"durable_name": name, "ack_policy": "explicit", **config}
    return nats.api(f"CONSUMER.CREATE.{stream}.{name}", stream_name=stream, config=config)


def durable_of(feed, store):
    return feed.broker.api(f"CONSUMER.INFO.{feed.topic}.{feed.subscription(store)}")
