"""An embedded run listens on loopback alone and contacts nothing, on a machine that has a way out."""

import ipaddress
import re
import shutil
import subprocess

import pytest

from tests.support import sh

# A network of the test's own, whose default route leads to a cable with nothing at its other end.
NETWORK = """
ip link set lo up && ip link add way-out type veth peer name nowhere && ip link set nowhere up &&
ip address add 192.0.2.2/24 dev way-out && ip link set way-out up && ip route add default via 192.0.2.1 &&
exec "$@"
"""
OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", NETWORK, "sh"]
ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_an_embedded_run_stays_on_loopback(lab):
    if not all(map(shutil.which, ("strace", "ss", "ip"))) or subprocess.run([*OWN_NETWORK, "true"]).returncode:
        pytest.skip("needs strace, iproute2 and the right to make a network namespace")
    lab.experiment(workloads={"look": {"command": sh("ss -Hltun > listeners; env > environment")}})
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", "trace", "-e", "trace=bind,connect,sendto,sendmmsg"]
    lab("run", "e.yaml", "--out", "run", prefix=[*OWN_NETWORK, *trace])

    addresses = [a or b for line in lab.lines("trace") for a, b in ADDRESS.findall(line)]
    assert len(addresses) > 10
    assert {address for address in addresses if not is_loopback(address)} == set()
    listeners = [line.split()[4].rpartition(":")[0].strip("[]") for line in lab.lines("listeners")]
    assert listeners
    assert all(map(is_loopback, listeners))
    assert not [line for line in lab.lines("environment") if line.startswith("RAY_")]
