import pytest

from keywatch import durable
from keywatch.encryption.host_keyring import HostKeyring


def test_a_file_appears_whole_and_private_and_never_in_place_of_another(tmp_path):
    path = tmp_path / "secret"
    with durable.whole_file(path) as file:
        file.write(b"first")
        assert not path.exists()
    with pytest.raises(FileExistsError), durable.whole_file(path) as file:
        file.write(b"second")
    with pytest.raises(ZeroDivisionError), durable.whole_file(path, overwrite=True) as file:
        file.write(bytes(1 // 0))
    assert (path.read_bytes(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (b"first", 0o600, [path])


def test_a_new_key_goes_into_the_file_that_a_link_leads_to(tmp_path):
    shared, link = tmp_path / "shared", tmp_path / "link"
    shared.write_text("old\n")
    link.symlink_to(shared)
    HostKeyring([], link).add_key()
    assert link.is_symlink() and shared.read_text().split()[1:] == ["old"]
