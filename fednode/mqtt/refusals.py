"""What a broker's refusals mean, and what to change."""

from collections.abc import Sequence

from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from fednode.errors import FednodeError, RunError, UsageError
from fednode.mqtt.access import PASSWORD_VARIABLE
from fednode.mqtt.address import Broker
from fednode.mqtt.dialling import Problem
from fednode.wire.mailroom import MAX_MESSAGE_BYTES

SMALLEST_PACKET_LIMIT = MAX_MESSAGE_BYTES + 1024
BAD_LOGIN, NOT_AUTHORIZED, TAKEN_OVER, BAD_TOPIC, TOO_LARGE = 0x86, 0x87, 0x8E, 0x90, 0x95
BUSY = (0x88, 0x89, 0x97, 0x9F)


def rule_for(access: str, topic: str) -> str:
    """The line of a Mosquitto `acl_file` that would allow this topic and its like."""
    levels = topic.split("/")
    return f"topic {access} {'/'.join(levels[:4])}{'/#' * (len(levels) > 4)}"


def unreachable(problems: Sequence[tuple[Broker, Problem]]) -> FednodeError:
    for broker, problem in problems:
        if problem.refusal:
            return UsageError(f"no TLS connection to the broker at {broker}: {problem.text}")
    tried = "; nor at ".join(f"{broker}: {problem.text}" for broker, problem in problems)
    return RunError(f"cannot reach a broker at {tried}. Check the address, and that the broker is running")


def login_refusal(broker: Broker, reason: ReasonCode) -> FednodeError:
    if reason.value not in (BAD_LOGIN, NOT_AUTHORIZED):
        return RunError(f"the broker at {broker} refused the connection: {reason}. fednode needs MQTT 5")
    if broker.username:
        who = f"the user name '{broker.username}' or its password"
    elif broker.tls.cert:
        return UsageError(f"the broker at {broker} has no access rules for this certificate, or wants a password too")
    else:
        who = "a login without a user name"
    return UsageError(
        f"the broker at {broker} refused {who}. Give --username, with --password-file or {PASSWORD_VARIABLE}"
    )


def unfit(broker: Broker, limits: Properties | None) -> FednodeError | None:
    """The first of the limits in CONNACK that the protocol cannot live with."""
    if (largest := getattr(limits, "MaximumPacketSize", SMALLEST_PACKET_LIMIT)) < SMALLEST_PACKET_LIMIT:
        return RunError(
            f"the broker at {broker} takes packets of {largest:,} bytes; raise its limit to {SMALLEST_PACKET_LIMIT:,}"
        )
    needs = {
        "RetainAvailable": "retained messages",
        "MaximumQoS": "QoS 1",
        "WildcardSubscriptionAvailable": "wildcard subscriptions",
    }
    missing = [feature for name, feature in needs.items() if not getattr(limits, name, 1)]
    return RunError(f"the broker at {broker} must allow {' and '.join(missing)}") if missing else None


def means_too_large(reason: ReasonCode, *, publishing: bool) -> bool:
    # Past its message_size_limit, Mosquitto sends a PUBACK with a code that paho takes for a protocol error.
    return reason.value == TOO_LARGE or (reason == "Protocol error" and publishing)


def too_large(broker: Broker) -> RunError:
    return RunError(
        f"the broker at {broker} refuses large messages; raise its size limit to {SMALLEST_PACKET_LIMIT:,} bytes"
    )


def dropped(broker: Broker, topic: str, reason: ReasonCode) -> str:
    """No error, as a quota may pass, and the protocol repeats what is lost."""
    cause = str(reason).lower()
    return f"The broker at {broker} dropped a message to {topic} ({cause}); if the run stalls, raise its limits"


def denied(topic: str) -> UsageError:
    return UsageError(
        f"the broker's access rules do not let this user publish to {topic}; it needs: {rule_for('write', topic)}. "
        "If `fednode broker` made the rules, the nodes or the topology have changed: run its init again"
    )
