from playwright.sync_api import expect

from support.pipelines import chain, iot


def window(size):
    return chain(iot("window", {"n": "count()"}, size=size))


def test_deploying_names_the_operators_that_start_empty(server, console):
    said = "The window p/t0 starts empty: its settings have changed."
    server.deploy(window(2))
    console.visit(server, "applications")
    file = {"name": "p.bpmn", "mimeType": "text/xml", "buffer": window(3)}
    console.page.locator("input[type=file]").set_input_files(file)
    expect(console.region("Package")).to_be_visible()
    expect(console.page.get_by_text(said)).to_be_visible()

    console.visit(server, "modeler")
    console.open_file(window(4))
    console.button("Deploy").click()
    expect(console.region("Deployment")).to_contain_text(said)
