import pytest

from bpmn_iot_deployer.check import check
from support.laned import extension, node
from support.pipelines import chain, end, flows, iot, package, pipeline, source
from support.served import one_step

USES = {
    "step": lambda address: one_step(
        node("serviceTask", "step", extension(iot("actuatorTask", address=address, value="1")))
    ),
    "in": lambda address: chain(device=None, address=address),
    "out": lambda address: pipeline(
        source(), end("out", iot("sink", address=address)), flows("in out")
    ),
}


@pytest.mark.parametrize("element", USES)
def test_a_scheme_that_no_connector_has_is_a_warning_at_deployment(element):
    assert not package(USES[element]("MQTT://broker.example")).warnings
    (warning,) = package(USES[element]("mqqt://broker.example")).warnings
    assert (warning.code, warning.element) == ("unknown-scheme", element)
    assert "'mqqt'" in warning.message and "'mqtt'" in warning.message


def test_a_malformed_address_is_an_error_and_nothing_more():
    problems = check(USES["step"]("http://[broker"), "test.bpmn").problems
    assert {each.severity for each in problems} == {"error"}
