import psutil
from playwright.sync_api import expect


def test_a_server_that_hangs_is_not_shown_as_healthy_and_leaves_a_gap_in_the_charts(dashboard, site):
    page = dashboard.page
    page.clock.install()
    dashboard.open("status")
    dashboard.sees("No worker is running")
    process = psutil.Process(site.process.pid)
    process.suspend()
    try:
        expect(page.get_by_role("alert")).to_contain_text("The server is not answering.")
        expect(page.locator(".figure")).to_have_count(0)
        page.clock.fast_forward(20_000)
    finally:
        process.resume()
    dashboard.sees("Median latency")
    line = page.get_by_role("img", name="Rate a second").locator(".line").first
    assert line.get_attribute("d").count("M") >= 2
