import pytest

from headrace.testing import ConnectorConformance, MemoryBroker
from headrace.testing.memory import readers


class TestMemory(ConnectorConformance):
    @pytest.fixture(params=["ordered", "shared"])
    def broker(self, request):
        with MemoryBroker(shared=request.param == "shared") as broker:
            yield broker


def test_the_suite_catches_a_reader_that_resumes_from_what_it_last_read(monkeypatch):
    furthest, look = {}, readers.OrderedReader._look

    async def skipping(reader):
        chunks = await look(reader)
        kept = [
            chunk.select(
                [i for i, at in enumerate(chunk.positions) if at > furthest.get(chunk.partition, ())]
            )
            for chunk in chunks
        ]
        furthest.update({chunk.partition: chunk.positions[-1] for chunk in kept if chunk})
        return kept

    monkeypatch.setattr(readers.OrderedReader, "_look", skipping)
    with pytest.raises(AssertionError, match="records are missing"):
        ConnectorConformance().test_what_was_read_and_not_published_comes_again(MemoryBroker())
