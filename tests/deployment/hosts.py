"""Test hosts in network namespaces, on a switch in a namespace of its own, so that no packet can leave them."""

import secrets
import subprocess


def _ip(*commands, inside=None):
    arguments = ["ip", *(("-n", inside) if inside else ()), "-batch", "-"]
    subprocess.run(arguments, input="\n".join(commands), text=True, check=True)


class Hosts:
    def __init__(self, names):
        self._tag = f"fednode-{secrets.token_hex(4)}"
        self.address = {name: f"192.0.2.{number}" for number, name in enumerate(names, 1)}

    def __enter__(self):
        _ip(*(f"netns add {name}" for name in self._spaces()))
        _ip("link add switch type bridge", "link set switch up", inside=self._tag)
        for name, address in self.address.items():
            space = f"{self._tag}-{name}"
            _ip(
                f"link add to-{name} type veth peer name eth0 netns {space}", f"link set to-{name} up", inside=self._tag
            )
            _ip(f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up", inside=space)
            self.heal(name)
        return self

    def __exit__(self, *_):
        _ip(*(f"netns delete {name}" for name in self._spaces()))

    def _spaces(self):
        return [self._tag, *(f"{self._tag}-{name}" for name in self.address)]

    def on(self, name):
        """Options that start a lab's process on that host."""
        return {"prefix": ("ip", "netns", "exec", f"{self._tag}-{name}")}

    def cut(self, name):
        """Its packets vanish, and nobody is told."""
        _ip(f"link set to-{name} nomaster", inside=self._tag)

    def heal(self, name):
        _ip(f"link set to-{name} master switch", inside=self._tag)
