from tests.formats.conftest import registry
from tests.kernel.differential import kernel_for_every_slice

__all__ = ["kernel_for_every_slice", "registry"]
