import socket
import tempfile
from pathlib import Path

import pytest

from cluster import ClusterError, scratch
from cluster.scratch import open_scratch_directory

LONGEST_SOCKET = "session_2027-01-02_17-33-25_123456_4194304/sockets/dash_TaskEventsHead"


@pytest.mark.parametrize(("length", "letter"), [(14, "x"), (14, "ü"), (35, "x"), (100, "x")])
def test_longest_ray_socket_path_fits_for_any_tmpdir(monkeypatch, length, letter):
    with tempfile.TemporaryDirectory(prefix=letter * (length - 13), dir="/tmp") as parent:
        monkeypatch.setattr(tempfile, "tempdir", parent)
        with open_scratch_directory() as (directory, path), socket.socket(socket.AF_UNIX) as server:
            assert str(path).isascii() and directory.parent == Path(parent).resolve()
            (path / LONGEST_SOCKET).parent.mkdir(parents=True)
            server.bind(str(path / LONGEST_SOCKET))
            assert (directory / LONGEST_SOCKET).is_socket()
        assert not directory.exists() and not path.is_symlink()


def test_error_names_tmpdir_when_no_short_path_exists(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(scratch, "SHORT_PARENTS", (str(tmp_path / "missing"),))
    with pytest.raises(ClusterError, match="Set TMPDIR"), open_scratch_directory():
        pass
    assert not any(tmp_path.iterdir())
