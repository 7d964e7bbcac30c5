import pytest
from hypothesis import given
from hypothesis import strategies as st

from keywatch import keynames, units
from keywatch.fields import SizeField
from keywatch.keyring import CannotDecrypt, Keyring


@given(st.binary() | st.text().map(str.encode) | st.text('\\x41" \n').map(str.encode))
def test_a_key_name_is_printable_and_reads_back_exactly(name):
    shown = keynames.show(name)
    assert shown.isprintable()
    assert shown == shown.strip() != ""
    assert keynames.parse(shown) == name


def test_terminal_escapes_and_direction_marks_are_spelled_out():
    assert keynames.show("é\x1b[2J\u202e".encode()) == r"é\x1b[2J\xe2\x80\xae"


@pytest.mark.parametrize(
    "text", ["10 MB", "10mb", " 10 MiB ", "10M", "10485760", "10,485,760 bytes", "10 240 KB", "10,0 MB"]
)
def test_sizes_are_read_as_people_type_them(text):
    assert units.parse_size(text) == 10 * 1024**2


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1,500 MB", "decimal or a thousands"), ("10.240", "decimal"), ("-1", "not a size"), ("9" * 400, "too large")],
)
def test_an_unclear_size_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        units.parse_size(text)


@given(st.integers(1, 2**50))
def test_saving_a_form_again_does_not_change_a_size(size):
    field = SizeField()
    assert field.to_python(field.prepare_value(size)) == size


def test_sealed_data_opens_only_with_its_key_and_purpose():
    sealed = Keyring(["old"]).seal(b"secret", b"a")
    assert Keyring(["new", "old"]).open(sealed, b"a") == b"secret"
    with pytest.raises(CannotDecrypt, match="which Keywatch does not have"):
        Keyring(["new"]).open(sealed, b"a")
    with pytest.raises(CannotDecrypt, match="damaged"):
        Keyring(["old"]).open(sealed, b"b")
