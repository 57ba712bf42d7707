import pytest

from fastmll import read_dataset


@pytest.fixture
def read(tmp_path):
    """Write text or bytes to a file of the given name, and read it."""

    def write_and_read(name, content, *labels, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(tmp_path / name, *labels, **options)

    return write_and_read


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_file(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write_file
