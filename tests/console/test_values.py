import pytest
from playwright.sync_api import expect

from support.served import working


@pytest.mark.parametrize("before", ["", "delete JSON.rawJSON"])
def test_long_numbers_and_codes_are_shown_as_they_are_in_any_browser(server, console, before):
    server.deploy(working())
    instance = server.start(id=10**20 - 1, note=f'"{2**64}"', ratio=0.12345678901234568)
    console.context.add_init_script(before)
    console.visit(server, f"instances/{instance}")
    console.button("Set…").click()
    console.page.get_by_label("Variable name").fill("code")
    console.page.get_by_label("Variable value").fill("12E3")
    console.submit("Set")
    for shown in ('"12E3"', str(10**20 - 1), f'\\"{2**64}\\"', "0.12345678901234568"):
        expect(console.region("Variables")).to_contain_text(shown)
