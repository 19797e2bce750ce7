"""The README's first table and the tutorial. `make test-install` also follows their installation."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.transcripts import TRANSCRIBED, follow


@pytest.mark.parametrize("page", TRANSCRIBED)
def test_a_reader_sees_what_the_page_shows(page, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    follow(page, tmp_path, os.environ | {"PATH": path, "TMPDIR": str(tmp_path)}, installs=False)
