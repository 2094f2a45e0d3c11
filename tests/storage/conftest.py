import pytest

import einloom as el


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.mtx", format=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return el.read_tensor(tmp_path / name, format)

    return read
