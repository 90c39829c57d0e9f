"""bitmapist, unchanged, against the RESP listener on the port in RESP_PORT."""

import os
from datetime import datetime

import bitmapist


def test_events_are_marked_combined_and_deleted():
    bitmapist.setup_redis("default", "127.0.0.1", int(os.environ["RESP_PORT"]))
    day = datetime(2026, 5, 4)
    for event, user in [("active", 7), ("active", 9), ("paid", 9)]:
        bitmapist.mark_event(event, user, now=day)
    active, paid = (bitmapist.DayEvents.from_date(event, day) for event in ("active", "paid"))
    assert list(active & paid) == [9]
    bitmapist.delete_temporary_bitop_keys()
    assert sorted(bitmapist.get_event_names()) == ["active", "paid"]
    bitmapist.delete_all_events()
    assert len(active) == 0
