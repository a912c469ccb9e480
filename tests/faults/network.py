"""Hosts of the test's own: network namespaces on a private bridge, which has an address for each store."""

import random
import subprocess
from contextlib import ExitStack

from tests.rig.servers import find_program

NOBODY = "02:00:00:00:00:ff"


def ip(*words):
    subprocess.run([find_program("ip"), *words], check=True, capture_output=True, text=True)


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        number = random.SystemRandom().randrange(256)
        self._bridge, self._subnet = f"horolog{number}", f"198.18.{number}"  # reserved for test networks
        self.postgres, self.redis = f"{self._subnet}.1", f"{self._subnet}.2"
        self._hosts = 0

    def build(self):
        ip("link", "add", self._bridge, "address", "02:00:00:00:00:01", "up", "type", "bridge")
        self.callback(ip, "link", "delete", self._bridge)
        for address in (self.postgres, self.redis):
            ip("address", "add", f"{address}/24", "dev", self._bridge)

    def add_host(self):
        self._hosts += 1
        name = f"{self._bridge}-{self._hosts}"
        ip("netns", "add", name)
        self.callback(ip, "netns", "delete", name)
        ip("link", "add", name, "master", self._bridge, "up", "type", "veth", "peer", "eth0", "netns", name)
        self.callback(ip, "link", "delete", name)
        ip("-n", name, "address", "add", f"{self._subnet}.{10 + self._hosts}/24", "dev", "eth0")
        ip("-n", name, "link", "set", "eth0", "up")
        return Host(name)


class Host:
    def __init__(self, name):
        self._name = name
        self.prefix = [find_program("ip"), "netns", "exec", name]

    def cut(self, address):
        """Its packets go to a machine that is not there, so no error tells it of the cut."""
        ip("-n", self._name, "neighbour", "replace", address, "lladdr", NOBODY, "dev", "eth0")

    def mend(self):
        ip("-n", self._name, "neighbour", "flush", "dev", "eth0", "nud", "permanent")
