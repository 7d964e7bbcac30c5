import pytest

from console import home


@pytest.fixture
def viewer(cast, browse, monkeypatch):
    def overflowing(request):
        raise OverflowError("hunter" + str(2))

    monkeypatch.setattr(home, "page", overflowing)
    return browse(cast.viewer)


def test_a_fault_is_not_blamed_on_a_request_that_sent_nothing(viewer):
    with pytest.raises(OverflowError):
        viewer.get("/admin/")


def test_the_log_says_where_a_value_was_out_of_range_and_does_not_quote_it(viewer, caplog):
    assert viewer.get("/admin/?days=1e400").status_code == 400
    assert "in overflowing" in caplog.text and "hunter2" not in caplog.text
