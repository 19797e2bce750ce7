import pytest

from headrace import ConfigError, Url
from headrace_pulsar import PulsarSource
from headrace_pulsar.topics import topics_in

NAMES = {
    "orders": ["orders"],
    "public/default/orders,orders": ["orders"],
    "shop/eu/orders, refunds": ["shop/eu/orders", "shop/eu/refunds"],
    "orders,shop/eu/orders": ["orders", "shop/eu/orders"],
}
REFUSED = {
    "pulsar://localhost": "needs a topic",
    "pulsar://localhost/shop/orders": "tenant/namespace/topic",
    "pulsar://localhost/non-persistent://shop/eu/orders": "not a Pulsar topic",
    "pulsar://localhost/orders-partition-2": "name its topic, 'orders'",
    "pulsar://me:hunter2@localhost/orders": "no user or password",
    "pulsar://localhost/orders?admin_url=http://me:hunter2%40localhost": "no user, password or query",
    "pulsar://localhost/orders?admin_url=localhost:8080": "such as http://",
    "pulsar://localhost/orders?prefetch=0": "above zero",
}


@pytest.mark.parametrize(("path", "names"), NAMES.items())
def test_a_topic_has_one_name_however_it_is_spelled(path, names):
    assert [topic.name for topic in topics_in(path)] == names


def test_a_table_is_named_without_the_namespace():
    assert PulsarSource(Url.parse("pulsar://localhost/shop/eu/orders"), {}).topics == ["orders"]


@pytest.mark.parametrize(("url", "remedy"), REFUSED.items())
def test_a_wrong_url_is_refused_without_showing_a_secret(url, remedy):
    with pytest.raises(ConfigError, match=remedy) as caught:
        PulsarSource(Url.parse(url), {})
    assert "hunter2" not in str(caught.value)
