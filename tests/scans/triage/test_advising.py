from scans import advising
from scans.live.inspect import VERSION
from scans.models import Inspection
from tests.scans.triage.conftest import see


def test_advice_passes_over_an_inspection_of_a_newer_format(cast, shop):
    finding = see(shop, "cart:1")
    report = {"version": VERSION, "type": "hash", "length": 6000, "largest": [[900, "photo"]]}
    Inspection.objects.create(
        instance=shop, requested_by=cast.requester, key=b"cart:1", state="succeeded", report=report
    )
    assert advising.facts(finding).largest_element == 900

    Inspection.objects.update(report={**report, "version": VERSION + 1, "unheard_of": 1})
    assert advising.facts(finding).largest_element is None
