"""A deployment in a lab's folder, made with the real commands."""

from contextlib import chdir

from fednode.cli.main import app
from fednode.mqtt.access import resolve
from fednode.mqtt.doctor.session import Session
from fednode.mqtt.private_broker import free_port


class Kit:
    def __init__(self, lab):
        self.lab, self.folder = lab, lab.folder / "deployment"

    def broker(self, *arguments):
        """In this process, which is quicker. A mistake raises its error."""
        with chdir(self.lab.folder):
            assert not app(["broker", *map(str, arguments)], standalone_mode=False)

    def init(self, host="127.0.0.1", port=None, **keys):
        self.name, self.port = keys.setdefault("name", "farm"), port or free_port()
        self.config = self.lab.config(f"{self.name}.yaml", **keys)
        self.broker("init", self.config, "--host", host, "--port", self.port)
        return self

    def file(self, member, federation=None):
        return self.folder / "credentials" / (federation or self.name) / f"{member}.pem"

    def serve(self, site="main", **options):
        process = self.lab.start("broker", "serve", "--dir", self.folder / "sites" / site, **options)
        process.says(" running")
        return process

    def join(self, member, *arguments, config=True, **options):
        arguments = (*([self.config] if config else ()), "--credentials", self.file(member), *arguments)
        return self.lab.start("join", *arguments, **{"out": f"node-{member}", **options})

    def coordinator(self, *arguments, **options):
        arguments = (self.config, "--credentials", self.file("coordinator"), *arguments)
        return self.lab.start("coordinator", *arguments, **{"out": "coordinator", **options})

    def session(self, member, federation=None):
        session = Session(resolve(credentials=self.file(member, federation)).broker)
        assert session.open() is None
        assert not session.login.is_failure
        return session


def simulated(lab, config, **toy):
    """The run that a deployment must equal."""
    return lab.run("simulate", config, out="simulated", toy=toy)
