"""The connector contract, on each real broker."""

from headrace.testing import ConnectorConformance


class TestBrokers(ConnectorConformance):
    def url(self, broker, topic, **options):
        if broker.scheme == "pulsar":
            options["admin_url"] = broker.admin_url
        return broker.url(topic, **options)
