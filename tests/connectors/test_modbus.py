from concurrent.futures import ThreadPoolExecutor

import pytest

from support.brokers import ModbusServer
from support.plc import INPUTS


@pytest.fixture
def tap(modbus, connect):
    return connect(modbus.address)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("input/0", 215),
        ("input/0?scale=0.1", 21.5),
        ("input/0?scale=0.1&offset=-40", -18.5),
        ("input/0?byte_order=little", 0xD700),
        ("input/0?bit=2", True),
        ("input/0?bit=3", False),
        ("input/1", 65_534),
        ("input/1?type=int16", -2),
        ("input/0?type=uint32", 215 * 65_536 + 65_534),
        ("input/2?type=float32", 30.1),
        ("input/3?type=float32&word_order=little", 30.1),
        ("input/0?no_value=0xFFFF", 215),
        ("discrete/3", True),
        ("coil/3", False),
    ],
)
def test_registers_are_read_by_type_order_and_scale(tap, path, value):
    found = tap.read(path)["value"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("options", "value", "registers"),
    [
        ("type=int16&scale=0.1", -21.5, [0xFF29]),
        ("type=float32&word_order=little", 30.1, [0xCCCD, 0x41F0]),
        ("type=uint64", 2**48 + 2, [1, 0, 0, 2]),
        ("type=uint64", 2**63 - 1, [0x7FFF, 0xFFFF, 0xFFFF, 0xFFFF]),
        ("type=string&count=3&word_order=little", "0042", [0x3030, 0x3432, 0]),
        ("type=string&count=2&byte_order=little", "abc", [0x6261, 0x0063]),
        ("type=string&count=1&encoding=latin-1", "°C", [0xB043]),
        ("type=float64&byte_order=little", 1.0, [0xF03F, 0, 0, 0]),
    ],
)
def test_a_written_value_has_the_right_registers(tap, options, value, registers):
    tap.write(f"holding/20?{options}", value)
    assert [tap.read(f"holding/{20 + n}")["value"] for n in range(len(registers))] == registers
    assert tap.read(f"holding/20?{options}")["value"] == value


def test_a_coil_and_one_bit_of_a_register_are_written(tap):
    tap.write("coil/{n}", {"n": 40, "value": True})
    tap.write("holding/40", 0b1001)
    tap.write("holding/40?bit=1", True)
    tap.write("holding/40?bit=3", False)
    assert [tap.read(path)["value"] for path in ("coil/40", "holding/40")] == [True, 0b0011]


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ("type=uint64", 2**64 - 1),
        ("type=int64", -(2**63)),
        ("type=float32", 1e22),
        ("type=float64", 1e-7),
        ("type=string&count=2", "12E3"),
        ("type=string&count=2", ""),
    ],
)
def test_a_value_keeps_its_identity_for_tasks_and_sources(tap, options, value):
    tap.write(path := f"holding/30?{options}", value)
    assert [tap.read(path)["value"], *tap.values(tap.subscribe(path), 1)] == [value, value]


def test_text_ends_at_a_zero_and_loses_its_padding(tap):
    tap.write("holding/50?type=string&count=4", "P 1 \0old")
    assert tap.read("holding/50?type=string&count=4")["value"] == "P 1"


def test_the_devices_file_gives_the_defaults(modbus, connect):
    tap = connect(modbus.address, path="input/0", options={"scale": 0.1})
    assert [tap.read(path)["value"] for path in ("/", "input/0?scale=2")] == [21.5, 430]


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        (("read", "holding/40001"), "rejected", "count from 0"),
        (("read", "40001"), "rejected", "such as holding/100"),
        (("read", "input/0?scal=2"), "rejected", "Did you mean 'scale'?"),
        (("read", "input/0?scale=0,1"), "rejected", "scale"),
        (("read", "input/0?type=real"), "rejected", "float32"),
        (("read", "input/5?type=float32"), "invalid", "finite"),
        (("read", "input/1?type=int16&no_value=-2"), "invalid", "no value"),
        (("read", "input/1?type=int16&no_value=0x8000,0xFFFE"), "invalid", "no value"),
        (("read", "input/1?type=int16&scale=0.1&no_value=65534"), "invalid", "no value"),
        (("read", "input/2?type=float32&no_value=30.1"), "invalid", "no value"),
        (("read", "input/1?no_value=none"), "rejected", "such as -9999"),
        (("read", "input/1?type=string"), "rejected", "needs count"),
        (("read", "input/1?type=string&count=1"), "invalid", "text in utf-8"),
        (("read", "input/1?overlap=false"), "rejected", "devices file"),
        (("write", "holding/1?type=string&count=1", "abc"), "rejected", "at most 2 bytes"),
        (("write", "holding/1?type=float64", 10**400), "rejected", "does not fit"),
        (("write", "holding/1?type=float32", float("nan")), "rejected", "does not fit"),
        (("write", "holding/1", 65_536), "rejected", "does not fit uint16"),
        (("write", "holding/1", "on"), "rejected", "expected a number"),
        (("write", "coil/1", "false"), "rejected", "true or false"),
        (("write", "input/1", 1), "rejected", "read-only"),
    ],
)
def test_a_fault_names_its_cause(tap, call, code, words):
    error = tap.error(*call)
    assert error.code == f"sensor-{code}"
    assert words in str(error)


def test_threads_that_share_the_connection_get_their_own_replies(tap):
    with ThreadPoolExecutor(8) as threads:
        found = threads.map(lambda n: tap.read(f"input/{n % 7}")["value"], range(140))
    assert list(found) == list(INPUTS) * 20


def test_tls_checks_the_device(connect, identities):
    server, other = identities
    with ModbusServer(tls=server) as device:
        tap = connect(device.address, ca_file=server.cert)
        assert [tap.read("input/0")["value"] for _ in range(2)] == [215, 215]
        error = connect(device.address, ca_file=other.cert).error("read", "input/0")
    assert "not trusted" in str(error)
