import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
from playwright.sync_api import expect

from helpers import photos


def test_a_wrong_key_is_refused_in_words_and_logging_out_ends_every_copy_of_the_cookie(visitor, site):
    page = visitor.page
    page.goto(site.url)
    visitor.fill("Key", "wrong")
    page.keyboard.press("Enter")
    visitor.sees("The key is wrong")
    visitor.fill("Key", site.key)
    page.keyboard.press("Enter")
    expect(visitor.title).to_have_text("Try it")
    assert page.evaluate("document.cookie") == ""

    [cookie] = page.context.cookies()
    with httpx.Client(base_url=site.url, cookies={cookie["name"]: cookie["value"]}, trust_env=False) as copy:
        assert copy.get("/me").status_code == 200
        visitor.press("Log out")
        expect(visitor.title).to_have_text("Log in to geoshot")
        assert copy.get("/me").status_code == 401
    assert page.context.cookies() == []


def test_the_login_link_works_once_and_holds_no_lasting_key(visitor, open_browser, site):
    link = site.cli("key").stderr.split()[-1]
    assert site.key not in link
    for _ in range(2):  # The browser that used it is still logged in.
        visitor.page.goto("about:blank")
        visitor.page.goto(link)
        expect(visitor.title).to_have_text("Try it")
    stranger = open_browser(site.url)
    stranger.page.goto(link)
    stranger.sees("This link has been used")
    assert site.api.get("/me", headers={"Authorization": f"Bearer {link.partition('=')[2]}"}).status_code == 401


def test_a_photo_is_not_in_the_browsers_cache_after_logging_out(dashboard, project):
    project.enrol("cat", photos("cat", 1), wait=False)
    with dashboard.page.expect_response("**/image?*") as loaded:
        dashboard.open("class/cat")
    assert loaded.value.ok
    dashboard.press("Log out")
    expect(dashboard.title).to_have_text("Log in to geoshot")
    from_cache = "(url) => fetch(url, {cache: 'force-cache'}).then((answer) => answer.status)"
    assert dashboard.page.evaluate(from_cache, loaded.value.url) == 401


def test_a_page_on_another_origin_cannot_make_the_logged_in_browser_change_anything(dashboard, project, tmp_path):
    """Another port is the same site, so the cookie is sent and only the header stands in the way."""
    url = f"{project.base_url}jobs"
    (tmp_path / "index.html").write_text(f'<form method="post" action="{url}"><button>Send</button></form>')
    other = dashboard.second_tab()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other_site:
        threading.Thread(target=other_site.serve_forever, daemon=True).start()
        other.page.goto(f"http://127.0.0.1:{other_site.server_port}/")
        other_site.shutdown()
    post = """([url, options]) =>
        fetch(url, {method: "POST", credentials: "include", ...options}).then(() => "sent", () => "blocked")"""
    assert other.page.evaluate(post, [url, {"mode": "no-cors"}]) == "sent"
    assert other.page.evaluate(post, [url, {"headers": {"X-Geoshot-Dashboard": "1"}}]) == "blocked"
    with other.page.expect_response(url) as answer:
        other.press("Send")
    assert answer.value.status == 403
    assert project.items("/jobs") == []
