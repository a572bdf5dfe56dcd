"""Hosts made of namespaces, each with its own network, name and /dev/shm, joined by switches."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from support import run, started, wait_until


class Namespace:
    """Lasts as long as the process that holds it."""

    def __init__(self, stack, name):
        self.name = name
        setup = 'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && hostname "$0" && echo up && exec sleep infinity'
        holder = stack.enter_context(started("unshare", "--net", "--uts", "--mount", "sh", "-c", setup, name))
        if holder.stdout.readline() != "up\n":
            pytest.skip(f"can't make namespaces here: {holder.stderr.read().strip()}")
        self.pid = holder.pid
        # Without --root, joining a mount namespace would leave a chroot.
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "--root", "--wd"]
        stack.callback(self._end_processes, os.readlink(f"/proc/{self.pid}/ns/net"))

    @staticmethod
    def _end_processes(network):
        """A launcher's daemons leave its process group, and outlive it when their host is cut off."""
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(process / "ns/net") == network:
                    os.kill(int(process.name), signal.SIGKILL)

    def ip(self, *commands):
        run(*self.enter, "sh", "-ec", "\n".join(f"ip {command}" for command in commands))

    def has_all_links_up(self):
        links = json.loads(subprocess.check_output([*self.enter, "ip", "-json", "link"], timeout=30))
        return all(
            link["operstate"] == "UP" for link in links if "BROADCAST" in link["flags"] and "UP" in link["flags"]
        )


class Cluster(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.ssh = directory / "ssh"
        self.ssh_log = directory / "ssh.log"

    def build(self, count):
        self.switch = Namespace(self, "switch")
        self.hosts = [Namespace(self, f"host{number}") for number in range(1, count + 1)]
        self._write_ssh()

    def add_network(self, interface, address):
        """`address` is a pattern such as 10.1.0.{}/24, for the hosts' numbers."""
        self.switch.ip(f"link add {interface} up type bridge")
        for number, host in enumerate(self.hosts, 1):
            port = f"{interface}-{number}"
            self.switch.ip(f"link add {port} up master {interface} type veth peer {interface} netns {host.pid}")
            flags = "nodad" if ":" in address else ""
            host.ip(f"address add {address.format(number)} dev {interface} {flags}", f"link set {interface} up")

    def add_decoy(self):
        """A container bridge that is up, has the same address on every host, and leads nowhere."""
        for host in self.hosts:
            host.ip(
                "link add docker0 up type bridge",
                "address add 172.17.0.1/16 dev docker0",
                "link add veth0 up master docker0 type veth peer veth1",
                "link set veth1 up",
            )

    def name_hosts(self, address):
        table = self.directory / "hosts"
        names = [f"{address.format(number)} {host.name}\n" for number, host in enumerate(self.hosts, 1)]
        table.write_text("".join(["127.0.0.1 localhost\n", *names]))
        for host in self.hosts:
            run(*host.enter, "mount", "--bind", table, "/etc/hosts")

    def await_links(self):
        """The kernel takes up to a second to notice that a link is up."""
        for namespace in (self.switch, *self.hosts):
            wait_until(namespace.has_all_links_up, f"the links of {namespace.name}")

    def unplug(self, interface, number):
        """Packets to and from the host vanish, with no sign on its own interface."""
        self.switch.ip(f"link set {interface}-{number} nomaster")

    def _write_ssh(self):
        """Like ssh, it runs a shell command on a host, and passes on none of the caller's environment."""
        login = 'PATH="$PATH" HOME="$HOME" TMPDIR="$TMPDIR"'
        lines = ["#!/bin/sh", 'while [ "${1#-}" != "$1" ]; do shift; done', "host=$1", "shift", "case $host in"]
        lines.insert(1, f'echo "$*" >>{shlex.quote(str(self.ssh_log))}')
        for host in self.hosts:
            lines.append(f'{host.name}) exec env -i {login} {shlex.join(host.enter)} sh -c "$*" ;;')
        self.ssh.write_text("\n".join([*lines, "esac", "exit 255", ""]))
        self.ssh.chmod(0o755)
