"""A real Mosquitto on loopback, with its default limits unless told otherwise."""

import socket
import subprocess
import threading

import paho.mqtt.client as paho

from fednode.mqtt.private_broker import find_mosquitto, free_port
from tests.support.waiting import wait_until


class Mosquitto:
    def __init__(self, folder, settings="allow_anonymous true\nset_tcp_nodelay true"):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config = folder / f"mosquitto-{self.port}.conf"
        self._config.write_text(f"listener {self.port} 127.0.0.1\nuser root\nlog_type error\n{settings}\n")
        self._clients = []
        self.start()

    def start(self):
        program = find_mosquitto()
        assert program, "these tests need Mosquitto"
        self.process = subprocess.Popen([program, "-c", self._config], stderr=subprocess.DEVNULL)
        wait_until(self._listening)

    def _listening(self):
        assert self.process.poll() is None, "Mosquitto did not start"
        with socket.socket() as attempt:
            return attempt.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        for client in self._clients:
            client.disconnect()
            client.loop_stop()
        self.kill()

    def client(self, *filters, on_message=None):
        """A bystander. Its `heard` lists (topic, payload), with all retained messages in it on return."""
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
        client.heard, caught_up, marker = [], threading.Event(), f"marker/{id(client)}"

        def hear(_client, _data, message):
            if message.topic == marker:
                caught_up.set()
            elif on_message:
                on_message(client, message)
            else:
                client.heard.append((message.topic, message.payload))

        client.on_message = hear
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        self._clients.append(client)
        client.subscribe([(pattern, 1) for pattern in (*filters, marker)])
        client.publish(marker, b"here", qos=1)
        assert caught_up.wait(30)
        return client

    def chunks(self):
        return [topic for topic, _ in self.client("fednode/+/+/+/+/+/+/+").heard]
