"""Someone on call, with a lag and dead letters."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

GROUP = "group?key=orders&group=billing"


def figure(tab, label):
    return tab.locator(f"dt:text-is('{label}') + dd")


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).first.click()


def policy(server):
    return server.call("StreamService/ListGroups", key="orders")["groups"][0].get("policy")


@pytest.fixture
def orders(server):
    """Of ten orders, four are dead letters, a consumer holds three, and three are the lag."""
    dead = {"max_deliveries": 3, "dead_letter_key": "orders:dead"}
    group = {"key": "orders", "group": "billing"}
    server.call("StreamService/CreateGroup", **group, create_stream=True, policy=dead)
    for number in range(1, 11):
        server.redis.xadd("orders", {"body": json.dumps({"n": number})}, id=f"{number}000-0")
    for number in range(9):
        server.redis.xgroup_createconsumer("orders", "billing", f"departed-{number}")
    server.redis.xreadgroup("billing", "worker", {"orders": ">"}, count=7)
    for reason, ids in [("card declined", ["1000", "2000", "3000"]), ("timeout", ["4000"])]:
        server.call("StreamService/Nack", **group, ids=ids, mode="NACK_MODE_FATAL", reason=reason)


def test_from_the_overview_to_dead_letters_that_are_redriven(server, orders, console):
    server.redis.xgroup_create("calm", "audit", mkstream=True)
    tab = console("")
    expect(tab.locator("#groups tbody tr").first).to_contain_text("dead letters")
    expect(tab.locator("#groups tbody tr").last).to_contain_text("ok")
    tab.get_by_role("link", name="billing").click()
    expect(figure(tab, "Lag")).to_have_text("3")
    holder = tab.locator("#consumers tbody tr").first
    expect(holder).to_contain_text(re.compile("worker(seen lately|away)3"))

    tab.get_by_role("link", name="Dead letters").click()
    expect(tab.locator("#reasons tbody tr")).to_contain_text(["card declined3", "timeout1"])
    tab.locator(".entry summary").first.click()
    expect(tab.locator("pre.json").first).to_have_text('{\n  "n": 1\n}', use_inner_text=True)
    press(tab, "Redrive")
    expect(figure(tab, "Dead letters")).to_have_text("3")

    tab.get_by_role("row", name="card declined").get_by_role("button").click()
    press(tab, "Redrive them")
    expect(tab.locator(".banner.good")).to_have_text("Redrove 2 dead letters.")
    expect(tab.locator(".entry")).to_have_count(1)

    tab.get_by_label("Select all").check()
    press(tab, "Discard selected…")
    expect(tab.get_by_role("heading", level=1)).to_have_text("Discard 1 dead letter?")
    assert server.redis.xlen("orders:dead") == 1
    press(tab, "Discard")
    expect(tab.get_by_text("No dead letters.")).to_be_visible()
    again = server.redis.xreadgroup("billing", "worker", {"orders": ">"}, count=4)[0][1]
    assert [entry[0] for entry in again] == [b"1000-0", b"2000-0", b"3000-0", b"8000-0"]


def test_a_letter_whose_redrive_failed_does_not_replace_the_next_choice(server, orders, console):
    first, second = [entry[0].decode() for entry in server.redis.xrange("orders:dead", count=2)]
    tab = console(f"{GROUP}&view=dead-letters&only={first}&error=the+server+is+away")
    tab.get_by_label("Select 2000-0").check()
    press(tab, "Discard selected…")
    expect(tab.locator(".question .id")).to_have_text(second)


def test_a_group_s_page_follows_it(server, orders, console, processes):
    tab = console(GROUP)
    server.redis.xadd("orders", {"body": "late"})
    expect(figure(tab, "Lag")).to_have_text("4")
    expect(tab.locator(".legend").first).to_have_text("lag 4")

    command = server.grpcurl("StreamService/ReadGroup")
    command[3] = json.dumps({"keys": ["orders"], "group": "billing", "consumer": "worker"})
    processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    expect(tab.locator("#consumers .badge").first).to_have_text("connected")
    tab.locator("#consumers a.held").click()
    expect(tab.locator("tbody tr")).to_have_count(7)


def test_a_policy_is_edited_without_undoing_another_s_change(server, orders, console):
    tab = console(f"{GROUP}&view=policy")
    tab.get_by_label("Acknowledgement deadline").fill("soon")
    tab.get_by_label("Most deliveries").fill(" 1,000 ")
    press(tab, "Save")
    expect(tab.locator(".banner.bad")).to_contain_text('ack deadline cannot be "soon"')
    assert policy(server)["maxDeliveries"] == "3"

    other = {"max_pending": 50}
    server.call("StreamService/UpdateGroupPolicy", key="orders", group="billing", policy=other)
    tab.get_by_label("Acknowledgement deadline").fill("1m 30s")
    press(tab, "Save")
    expect(tab.locator(".banner.good")).to_be_visible()
    saved = {"ackDeadline": "90s", "maxDeliveries": "1000", "deadLetterKey": "orders:dead"}
    assert policy(server) == saved | {"maxPending": "50"}

    tab.get_by_label("Most pending").fill("")
    tab.keyboard.press("Enter")
    expect(tab.get_by_label("Most pending")).to_have_attribute("value", "")
    assert policy(server) == saved


def test_a_seek_goes_by_the_time_of_the_append_and_asks_first(server, orders, console):
    tab = console(f"{GROUP}&view=seek")
    tab.get_by_label("Go on from").fill("now")
    press(tab, "Seek…")
    expect(tab.locator(".question")).to_contain_text("UTC")
    # The browser gives focus only once it has drawn the page.
    expect(tab.get_by_role("link", name="Cancel")).to_be_focused()
    tab.keyboard.press("Enter")
    expect(figure(tab, "Lag")).to_have_text("3")

    tab.get_by_label("Go on from").fill("1h ago")
    press(tab, "Seek…")
    press(tab, "Seek")
    expect(figure(tab, "Lag")).to_have_text("10")
    expect(tab.locator(".banner.good")).to_contain_text("and had 3. It stood at 7000-0.")


def test_entries_live_and_by_time(server, orders, console):
    tab = console("key?key=orders")
    server.redis.xadd("orders", {"blob": b"\x00\xffA"})
    expect(tab.locator(".entry").first).to_contain_text("3 B of binary")
    tab.locator(".entry summary").first.click()
    expect(tab.locator("pre.hex")).to_contain_text("00 ff 41")
    expect(tab.locator("#activity")).to_have_text("Paused while you read")

    tab.get_by_label("From a time or an ID").fill("1970-01-01T00:00:09Z")
    tab.keyboard.press("Enter")
    expect(tab.locator(".entry .id")).to_have_text(["9000-0", "10000-0", re.compile(r"\d{13}")])


def test_held_back_and_delayed_entries(server, console):
    group = {"key": "jobs", "group": "g", "policy": {"order_by_field": "user"}}
    server.call("StreamService/CreateGroup", **group, create_stream=True)
    for number in range(1, 62):
        server.redis.xadd("jobs", {"user": "ann"}, id=f"{number}-0")
    server.redis.xreadgroup("g", "c", {"jobs": ">"})
    later = [{"fields": [{"name": "mail", "text": "reminder"}]}]
    server.call("StreamService/Add", key="jobs", entries=later, delay="3600s")

    tab = console("group?key=jobs&group=g&view=pending")
    expect(tab.locator("tbody .id")).to_have_text(["1-0"])
    tab.get_by_role("link", name="Held back").click()
    tab.get_by_role("link", name="Next page").click()
    expect(tab.locator("tbody .id")).to_have_text([f"{number}-0" for number in range(52, 62)])

    tab.goto("./key?key=jobs&view=delayed")
    expect(tab.locator(".entry summary")).to_contain_text(re.compile("in 59m.*reminder"))
    press(tab, "Cancel…")
    press(tab, "Cancel the entry")
    expect(tab.get_by_text("No delayed entries.")).to_be_visible()
