"""What a pipeline's figures rest on."""

from headrace.pipeline.batching import SMALLEST_BATCH_BYTES, Batch, Batcher


async def test_a_quick_batch_of_repeats_does_not_make_the_next_one_larger():
    """Or a slow pipeline would take minutes over one batch after a resize, and the resize look useless."""
    batcher = Batcher(size_bytes=None, interval_s=1)
    full = Batch(records=100, size_bytes=SMALLEST_BATCH_BYTES)
    batcher.published(full, 0.001, repeats=99)
    assert await batcher.room() == SMALLEST_BATCH_BYTES
    batcher.published(full, 0.001)
    assert await batcher.room() > SMALLEST_BATCH_BYTES
