from fastapi.testclient import TestClient

from examples.fastapi_service.app import create_app


def test_each_order_is_stored_once_though_the_broker_dies(headrace_kafka_topic, headrace_postgres_url):
    topic = headrace_kafka_topic
    client = TestClient(create_app(topic.url, headrace_postgres_url))

    def orders():
        return client.get("/orders").json()

    with client:  # Runs the lifespan.
        topic.send({"id": n, "cents": 5 * n} for n in range(100))
        topic.assert_exactly_once(orders)
        topic.send({"id": n, "cents": 5 * n} for n in range(100, 5000))
        topic.broker.kill()  # With those on their way.
        assert client.get("/health").is_success
        topic.broker.restart()
        topic.send({"id": n, "cents": 5 * n} for n in range(5000, 6000))
        topic.assert_exactly_once(orders)
    topic.assert_exactly_once(orders)  # The drain repeated nothing.
