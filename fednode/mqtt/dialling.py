"""Opens one connection to one broker, and says in a user's words why that failed."""

import socket
import ssl
import time
from dataclasses import dataclass

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.properties import Properties

from fednode.mqtt.address import Broker

CONNECT_SECONDS = 4.0
SILENT_SECONDS = 2.0
"""After a time-out, the process's other nodes take the answer as known for this long."""

_silent_until: dict[tuple[str, int], float] = {}

_WRONG_NAME = (62, 64)
_WRONG_TIME = (9, 10)
_NOT_OURS = "it does not accept this certificate, which another authority signed. Get one from the broker's owner"
_ALERTS = {
    "CERTIFICATE_REQUIRED": "it needs a client certificate. Add --credentials FILE, or --cert and --key",
    "CERTIFICATE_REVOKED": "this certificate has been revoked. Get new credentials from the broker's owner",
    "CERTIFICATE_EXPIRED": "this certificate has expired. Get new credentials, and check the broker's clock",
    "UNKNOWN_CA": _NOT_OURS,
    "DECRYPT_ERROR": _NOT_OURS,
    "UNSUPPORTED_CERTIFICATE": "this certificate is not one for a client. Give the one that was issued to this device",
    "BAD_CERTIFICATE": _NOT_OURS,
    "HANDSHAKE_FAILURE": "it refused the TLS handshake, most likely for want of a client certificate (--cert, --key)",
}


@dataclass(frozen=True)
class Problem:
    text: str
    refusal: bool = False
    """One side turned the other's certificate down."""
    proven: bool = False
    """It was the broker that did. A certificate that is turned down here may be a hotel's login page."""


MUTE = Problem("it does not answer as an MQTT 5 broker")


class PahoClient(paho.Client):
    def __init__(self, broker: Broker, client_id: str) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            protocol=paho.MQTTv5,
            transport="websockets" if broker.websocket else "tcp",
            reconnect_on_failure=False,
        )
        self.broker, self.connect_timeout = broker, CONNECT_SECONDS
        self.handshake: tuple[str | None, float] | None = None
        """The version of TLS, and when the broker's certificate expires."""
        self.has_will = False
        self._complaint = ""
        if broker.username is not None:
            self.username_pw_set(broker.username, broker.password)
        if broker.encrypted:
            self.tls_set_context(broker.tls.context())
            # Under TLS 1.3 a refused certificate shows only on the first read, whose error paho logs and drops.
            self.on_log = self._note_complaint
        if broker.websocket:
            self.ws_set_options(broker.path)

    def dial(self, keepalive: int) -> Problem | None:
        """Blocks until CONNECT is on its way."""
        where = (self.broker.host, self.broker.port)
        if time.monotonic() < _silent_until.get(where, 0):
            return Problem("timed out")
        try:
            self.connect(*where, keepalive, clean_start=True)
        except (OSError, UnicodeError) as error:
            if isinstance(error, TimeoutError):
                _silent_until[where] = time.monotonic() + SILENT_SECONDS
            return self._explain(error)
        return None if self.socket() else self.why_closed()

    def why_closed(self) -> Problem:
        """Why the broker hung up before it had answered CONNECT."""
        if refusal := _alert_in(self._complaint):
            return refusal
        hint = "" if self.broker.encrypted else " (a port for TLS needs mqtts:// or wss://)"
        return Problem(f"it closed the connection{hint}")

    def fit(self, limits: Properties | None) -> None:
        """Called on CONNACK. paho ignores Receive Maximum, and its setter refuses once there is a socket."""
        self._max_inflight_messages = min(self._max_inflight_messages, getattr(limits, "ReceiveMaximum", 65_535))
        self.on_log = None

    def buffered(self) -> bool:
        """Whether TLS holds decrypted bytes, of which the selector knows nothing."""
        open_socket = self.socket()
        return self.broker.encrypted and open_socket is not None and bool(open_socket.pending())  # type: ignore[attr-defined]

    def _create_socket_connection(self) -> socket.socket:
        raw = super()._create_socket_connection()
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return raw

    def _ssl_wrap_socket(self, tcp_sock: socket.socket) -> ssl.SSLSocket:
        wrapped = super()._ssl_wrap_socket(tcp_sock)
        self.handshake = wrapped.version(), ssl.cert_time_to_seconds(str((wrapped.getpeercert() or {})["notAfter"]))
        return wrapped

    def _sock_send(self, buf: bytes | bytearray) -> int:
        try:
            sent = super()._sock_send(buf)
        except (ConnectionError, ssl.SSLError):
            if self.on_log:
                self._sock_recv(1)  # Raises the alert that the broker sent before it hung up.
            raise
        if not sent:  # So a WebSocket reports a partly sent frame, and paho would drop the packet.
            raise BlockingIOError
        return sent

    def _note_complaint(self, _client: paho.Client, _data: object, level: int, text: str) -> None:
        if level == paho.MQTT_LOG_ERR:
            self._complaint += text

    def _explain(self, error: OSError | UnicodeError) -> Problem:
        if isinstance(error, ssl.SSLCertVerificationError):
            return Problem(self._distrust(error), refusal=True)
        if isinstance(error, ssl.SSLError) or (self.broker.encrypted and isinstance(error, ConnectionResetError)):
            return _alert_in(str(error)) or Problem("it does not speak TLS (a port without it needs mqtt:// or ws://)")
        if isinstance(error, paho.WebsocketConnectionError):
            return Problem("it does not take MQTT over WebSockets at this port and path")
        return Problem("timed out" if isinstance(error, TimeoutError) else getattr(error, "strerror", "") or str(error))

    def _distrust(self, error: ssl.SSLCertVerificationError) -> str:
        if error.verify_code in _WRONG_NAME:
            return (
                f"its certificate is not for the host name '{self.broker.host}'. "
                f"Use a name that it has, or add this one there with: fednode broker init CONFIG --host NAME"
            )
        if error.verify_code in _WRONG_TIME:
            return f"its {error.verify_message}. Check this device's clock, then the certificate"
        trusted = f"the authority in {self.broker.tls.ca}" if self.broker.tls.ca else "a public authority"
        return (
            f"its certificate is not from {trusted} ({error.verify_message}). Give its own with --ca or --credentials"
        )


def _alert_in(text: str) -> Problem | None:
    meaning = next((meaning for name, meaning in _ALERTS.items() if f"ALERT_{name}" in text), None)
    return Problem(meaning, refusal=True, proven=True) if meaning else None
