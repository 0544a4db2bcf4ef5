"""Real brokers and servers on loopback.

with Mosquitto(tmp_path) as broker:
    ...  # use broker.address
    broker.kill()
    broker.start()  # on the same port
"""

import ctypes
import getpass
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support import plc, services
from support.plc import PASSWORD, USER
from support.servers import DEADLINE, unused_port, wait_until


@dataclass(frozen=True)
class Identity:
    """A self-signed certificate for 127.0.0.1, fit for TLS and for OPC UA."""

    cert: Path
    key: Path

    @classmethod
    def make(cls, folder, name):
        made = cls(folder / f"{name}.pem", folder / f"{name}-key.pem")
        command = [services.program("openssl", "openssl"), "req", "-x509", "-newkey", "rsa:2048"]
        command += ["-nodes", "-days", "2", "-subj", f"/CN={name}", "-out", made.cert]
        command += ["-keyout", made.key, "-addext", f"subjectAltName=IP:127.0.0.1,URI:urn:{name}"]
        subprocess.run(command, check=True, capture_output=True)
        return made


class _Peer:
    def __init__(self, scheme):
        self.port = unused_port()
        self.address = f"{scheme}://127.0.0.1:{self.port}"
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(list(map(str, self.command)), stdout=quiet, stderr=quiet)
        try:
            wait_until(self._listens, f"{self.address} listens")
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait(DEADLINE)

    def _listens(self):
        assert self.process.poll() is None, f"{self.command} ended at once"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Mosquitto(_Peer):
    """`stop` saves its sessions and `kill` does not. With `tls` it wants USER and PASSWORD."""

    def __init__(self, folder, *settings, tls=None):
        super().__init__("mqtts" if tls else "mqtt")
        lines = [
            f"user {getpass.getuser()}",
            f"listener {self.port} 127.0.0.1",
            f"allow_anonymous {'false' if tls else 'true'}",
            "persistence true",
            f"persistence_location {folder}/",
            "max_queued_messages 0",
            "set_tcp_nodelay true",
            *settings,
        ]
        if tls:
            users = folder / "users"
            tool = services.program("mosquitto_passwd", "mosquitto")
            subprocess.run([tool, "-c", "-b", users, USER, PASSWORD], check=True)
            lines += [f"certfile {tls.cert}", f"keyfile {tls.key}", f"password_file {users}"]
        (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self.command = [services.program("mosquitto", "mosquitto"), "-c", folder / "mosquitto.conf"]


class ModbusServer(_Peer):
    """Addresses 0 to 99 of each table. Input registers begin with `plc.INPUTS`, then zeros."""

    def __init__(self, tls=None):
        super().__init__("modbuss" if tls else "modbus")
        self.command = [sys.executable, plc.__file__, "modbus", self.port]
        self.command += [tls.cert, tls.key] if tls else []


class OpcUaServer(_Peer):
    """Its nodes are in `plc.py`. With `tls` it wants encryption, USER and PASSWORD."""

    def __init__(self, tls=None):
        super().__init__("opc.tcp")
        self.command = [sys.executable, plc.__file__, "opcua", self.port]
        self.command += [tls.cert, tls.key] if tls else []


class Kafka:
    """librdkafka's mock cluster, of one broker. It keeps its topics while it is down."""

    def __enter__(self):
        from confluent_kafka import cimpl

        # The Python binding has no way to take the mock's broker down, but its library has.
        self._library = ctypes.CDLL(cimpl.__file__)
        for name in ("conf_new", "new", "mock_cluster_new", "mock_cluster_bootstraps"):
            getattr(self._library, f"rd_kafka_{name}").restype = ctypes.c_void_p
        settings = ctypes.c_void_p(self._library.rd_kafka_conf_new())
        self._library.rd_kafka_conf_set(settings, b"log_level", b"0", None, 0)
        self._handle = ctypes.c_void_p(self._library.rd_kafka_new(0, settings, None, 0))
        self._cluster = ctypes.c_void_p(self._library.rd_kafka_mock_cluster_new(self._handle, 1))
        self.host = ctypes.string_at(self._mock("cluster_bootstraps")).decode()
        self.address = f"kafka://{self.host}"
        return self

    def __exit__(self, *error):
        self._mock("cluster_destroy")
        self._library.rd_kafka_destroy(self._handle)

    def create(self, topic, partitions=1):
        assert self._mock("topic_create", topic.encode(), partitions, 1) == 0

    def hide(self, topic, hidden):
        """Answer that the topic is unknown. Otherwise the mock creates what it is asked about."""
        self._mock("topic_set_error", topic.encode(), 3 if hidden else 0)

    def forbid(self, topic):
        self._mock("topic_set_error", topic.encode(), 29)

    def delete(self, topic):
        assert self._mock("topic_delete", topic.encode()) == 0

    def expire(self, topic, before):
        """Remove the first partition's records up to this offset, as retention does."""
        offset = ctypes.c_int64(before)
        assert self._mock("partition_delete_records", topic.encode(), 0, offset) == 0

    def refuse(self, code):
        """Answer the next request to produce with this error."""
        codes = (ctypes.c_int * 1)(code)
        self._mock("push_request_errors_array", ctypes.c_int16(0), ctypes.c_size_t(1), codes)

    def orphan(self, topic, orphaned=True):
        """Leave the first partition without a leader."""
        assert self._mock("partition_set_leader", topic.encode(), 0, -1 if orphaned else 1) == 0

    def kill(self):
        assert self._mock("broker_set_down", 1) == 0

    def start(self):
        assert self._mock("broker_set_up", 1) == 0

    def _mock(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)
