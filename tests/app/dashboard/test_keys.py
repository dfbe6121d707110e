import pytest
from playwright.sync_api import expect


def test_a_key_can_be_made_and_revoked_by_keyboard_alone(dashboard, site, project):
    keyboard = dashboard.page.keyboard

    def reach_and_press(target):
        target.wait_for()
        for _ in range(60):
            if target.evaluate("(element) => element === document.activeElement"):
                return keyboard.press("Enter")
            keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {target}")

    dashboard.open("try")
    reach_and_press(dashboard.page.get_by_role("link", name="Keys"))
    reach_and_press(dashboard.button("New key"))
    keyboard.type(f"{project.name}\n")
    key = dashboard.page.get_by_role("textbox", name="Key").input_value()
    as_key = {"Authorization": f"Bearer {key}"}
    assert site.api.get("/me", headers=as_key).json() == {"scope": "predict", "project": project.name}
    keyboard.press("Escape")
    reach_and_press(dashboard.button(f"Revoke {project.name}"))
    reach_and_press(dashboard.button("Revoke key"))
    expect(dashboard.button(f"Revoke {project.name}")).to_have_count(0)
    assert site.api.get("/me", headers=as_key).status_code == 401
