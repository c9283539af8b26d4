import pytest

from hanse.data.tables import Reading, read_table


@pytest.fixture
def read(tmp_path):
    """Saves text or bytes as a file and reads it."""

    def read(content, name="site.csv", **reading):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, Reading(**reading))

    return read
