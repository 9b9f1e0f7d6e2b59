"""Each page's Python, run from top to bottom as one program."""

import subprocess
import sys

import pytest
from manual import snippets


@pytest.mark.parametrize("page", sorted({snippet.page for snippet in snippets("python")}))
def test_its_snippets_run(page, tmp_path):
    program = "".join(snippet.code for snippet in snippets("python") if snippet.page == page)
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
