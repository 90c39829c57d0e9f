"""Finding keys, and what the page of each family shows."""

import datetime
import http.server
import random
import re
import threading

from playwright.sync_api import expect


def figure(tab, label):
    return tab.locator(f"dt:text-is('{label}') + dd")


def test_paging_meets_each_key_once_and_search_works_by_keyboard(server, console):
    with server.redis.pipeline() as batch:
        for number in range(130):
            batch.setbit(f"user:{number}", 7, 1)
        batch.set("session", "x", ex=7200).execute()
    tab = console("keys?pattern=user:*")
    seen = tab.locator("tbody a").all_inner_texts()
    while link := tab.locator("a[rel=next]").element_handles():
        tab.goto(link[0].get_attribute("href"))
        seen += tab.locator("tbody a").all_inner_texts()
    assert sorted(seen) == sorted(f"user:{number}" for number in range(130))

    tab.keyboard.press("/")
    tab.keyboard.type(" sess ")
    tab.keyboard.press("Enter")
    expect(tab.locator("tbody tr")).to_have_text([re.compile("sessionbitmap1 B.*in 1h 59m")])


def test_users_text_stays_text_and_any_key_can_be_deleted_after_a_question(server, console):
    markup = "\"'><img src=x onerror=alert(1)></title></pre><script>alert(2)</script>"
    key = b"\xac\xed\r\n\x00&key=other#" + markup.encode()
    server.redis.xadd(key, {markup: '{"a":"<b>x</b>"}', "text": markup})
    server.redis.xgroup_create(key, markup)
    server.redis.set("other", 1)
    tab = console("keys?pattern=%5Cxed%5Cx0d")
    tab.locator("tbody a").click()
    shown = "\\xac\\xed\\x0d\\x0a\\x00&key=other#" + markup
    expect(tab.get_by_role("heading", level=1)).to_have_text(shown)
    expect(tab.locator("pre")).to_have_text(['{\n  "a": "<b>x</b>"\n}', markup])
    expect(tab.locator("main :is(img, script, b)")).to_have_count(0)

    tab.get_by_role("button", name="Delete…").click()
    expect(tab.locator(".question")).to_contain_text(shown)
    assert server.redis.exists(key)
    tab.get_by_role("button", name="Delete", exact=True).click()
    expect(tab.locator("tbody a")).to_have_text(["other"])


def test_a_map_turns_from_heat_to_members_and_finds_the_nearest(server, console):
    chance = random.Random(4)
    cars = [(chance.gauss(2.35, 0.03), chance.gauss(48.86, 0.02), f"car{n}") for n in range(4000)]
    server.redis.geoadd("cars", [part for car in cars for part in car])
    circle = {"center": {"longitude": 2.35, "latitude": 48.86}, "radius": 300}
    fence = {"name": "depot", "circle": circle, "stream_key": "events"}
    server.call("GeoService/SetFences", key="cars", fences=[fence])
    tab = console("key?key=cars")
    expect(tab.locator(".heat path").first).to_be_visible()
    expect(tab.locator(".fences text")).to_have_text("depot")

    tab.locator("#map").focus()
    for key in "+++":
        tab.keyboard.press(key)
    expect(tab.locator(".members circle").first).to_be_attached()
    before = float(tab.locator("#map-drawing").get_attribute("data-at").split(",")[0])
    box = tab.locator("#map").bounding_box()
    tab.mouse.move(box["x"] + 300, box["y"] + 200)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 100, box["y"] + 200, steps=3)
    tab.mouse.up()
    expect(tab.locator("#map")).to_have_attribute("aria-busy", "false")
    assert float(tab.locator("#map-drawing").get_attribute("data-at").split(",")[0]) > before
    expect(tab.locator("ol.nearest")).to_have_count(0)

    dot = tab.locator(".members circle").first
    name = dot.text_content()
    dot.click(force=True)
    expect(tab.locator("ol.nearest li")).to_have_count(10)
    expect(tab.locator("ol.nearest .name").first).to_have_text(name)


def test_a_plain_sorted_set_opens_as_a_list(server, console):
    server.redis.zadd("last-seen", {"car1": 1_798_000_000_000})
    expect(console("key?key=last-seen").locator("tbody tr")).to_contain_text("1798000000000")


def test_tiles_come_from_the_named_server_which_learns_no_secret(server, console):
    asked = []

    class Tiles(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["Referer"]))
            self.send_error(404)

    server.redis.geoadd("towers", (2.2945, 48.8584, "Eiffel"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tiles) as tiles:
        threading.Thread(target=tiles.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{tiles.server_port}/{{z}}/{{x}}/{{y}}.png"
        tab = console("key?key=towers&at=2.2945,48.8584,15", "--tiles", url)
        tiles.shutdown()
    assert ("/15/16592/11272.png", re.match("http://[^/]+/", tab.url)[0]) in asked


def test_a_bitmap_s_density_and_calendar(server, console):
    server.call("BitmapService/SetBitRange", key="flags", start=2048, end=3071, value=True)
    server.redis.setbit("flags", 2**20 - 1, 1)
    tab = console("key?key=flags")
    expect(figure(tab, "Set bits")).to_have_text("1,025")
    tab.locator(".density .shade7").click()
    expect(tab.locator(".density .shade7")).to_have_count(1024)

    for day in [0, 31, 32, 33, 34, 40]:
        server.redis.setbit("ann:2024", day, 1)
    tab.goto("./key?key=ann:2024")
    expect(tab.locator(".calendar rect")).to_have_count(366)
    expect(tab.locator("dt:text-is('Longest streak') ~ dd")).to_have_text(
        ["4 days", "2024-02-01 to 2024-02-04"]
    )
    today = datetime.datetime.now(datetime.UTC).date()
    tab.get_by_label("Bit 0 is the day").fill(str(today - datetime.timedelta(days=33)))
    tab.get_by_role("button", name="Show").click()
    expect(figure(tab, "Current streak")).to_have_text(re.compile("[34] days"))


def test_daily_counts_retention_and_sketches(server, console):
    for day, users in [(8, [1, 2, 3, 4]), (9, [1, 2, 9]), (11, [4])]:
        server.call("BitmapService/SetBits", key=f"in:2026-5-{day}", offsets=users, value=True)
        server.redis.pfadd(f"uv:202605{day:02}", *users)
    tab = console("trends?pattern=in:*")
    days = ["2026-05-08: 4", "2026-05-09: 3", "2026-05-10: no key", "2026-05-11: 1"]
    expect(tab.locator(".hover title")).to_have_text(days)
    first = tab.locator(".retention tbody tr").first
    expect(first.locator("td")).to_have_text(["4", "50%", "–", "25%"])

    tab.goto("./key?key=uv:20260509")
    expect(figure(tab, "Distinct elements")).to_have_text("3")
    expect(tab.locator(".bounds")).to_have_count(3)
    expect(figure(tab, "Distinct in all 3 keys together")).to_have_text("5")


def test_empty_states_the_theme_and_a_server_that_has_gone(server, console):
    tab = console("keys")
    expect(tab.get_by_text("No keys match.")).to_be_visible()
    assert tab.goto("./key?key=none").status == 404
    expect(tab.locator("#failure")).to_have_text('there is no key "none".')

    tab.get_by_role("button", name="Theme").click()
    tab.get_by_role("link", name="Overview").click()
    expect(tab.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")
    expect(tab.get_by_text("No consumer groups.")).to_be_visible()
    expect(tab.locator(".chart .line[d^=M]")).to_have_count(7)

    server.redis.xadd("s", {"a": 1})
    stream = tab.context.new_page()
    stream.goto("./key?key=s")
    server.process.kill()
    expect(stream.locator("#stale")).to_contain_text("This page is out of date")
    expect(tab.locator(".banner.bad")).to_contain_text("The server is not answering")
