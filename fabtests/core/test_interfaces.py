"""Which network interfaces tcp and udp offer, on made-up hosts."""

import json

import pytest

from info_tool import fi_info, field, reasons
from support import BUILD, ROOT, need_provider, run, sanitizer_environment

CLUSTER = {
    "docker0": ["172.17.0.1/16"],
    "eth0": ["10.1.0.5/16", "10.1.0.6/16", "fd00:1::5/64"],
    "ib0": ["10.2.0.5/24"],
}


def host(interfaces, unplugged=(), sysfs=None):
    """The arguments that run fi_info in a new network, whose interfaces are veth pairs that lead nowhere."""
    unshare = ["unshare", "--net", *(["--mount"] if sysfs else [])]
    if run(*unshare, "true", status=None).returncode:
        pytest.skip("can't make namespaces here")
    commands = ["ip link set lo up", *([f"mount --bind '{sysfs}' /sys"] if sysfs else [])]
    for name, addresses in interfaces.items():
        commands.append(f"ip link add {name} up type veth peer to-{name}")
        commands += [f"ip link set to-{name} addrgenmode none up"] if name not in unplugged else []
        commands += [f"ip address add {each} dev {name} {'nodad' if ':' in each else ''}" for each in addresses]
    script = "\n".join([*commands, 'exec "$@"'])
    return {"prefix": [*unshare, "sh", "-ec", script, "sh"], "FI_PROVIDER": "tcp"}


def sources(*options, on=None, **variables):
    done = fi_info("-v", "-t", "rdm", *options, **(on or host(CLUSTER)), **variables)
    assert done.stderr == ""
    return " ".join(url.split("://")[1] for url in field(done, "src_addr"))


def test_only_the_best_class_is_offered():
    assert sources() == "10.1.0.5:0 10.2.0.5:0 [fd00:1::5]:0"
    assert field(fi_info(**host(CLUSTER)), "fabric") == ["10.1.0.0/16", "10.2.0.0/24", "fd00:1::/64"]
    assert sources(on=host(CLUSTER, unplugged=["eth0", "ib0"])) == "172.17.0.1:0"
    assert sources("-c", "FI_REMOTE_COMM", on=host({})) == "127.0.0.1:0 [::1]:0"


def test_one_link_local_address_comes_before_loopback():
    two_links = host({"eth0": ["fe80::5/64"], "eth1": ["fe80::6/64"]})
    assert field(fi_info(**two_links), "domain") == ["eth0"]
    assert sources("-a", "FI_SOCKADDR_IN", on=two_links) == "127.0.0.1:0"
    assert field(fi_info("-n", "fe80::9%999", "-P", "7", **two_links), "domain") == ["eth0"]


def test_each_subnet_of_an_interface_has_an_entry():
    made_up = host({"eth0": ["10.1.0.5/16", "10.1.0.6/16", "10.3.0.5/24"]})
    assert sources(on=made_up) == sources("-d", "eth0", on=made_up) == "10.1.0.5:0 10.3.0.5:0"


def test_the_interfaces_are_asked_for_again(tmp_path):
    run("cc", "-shared", "-fPIC", "-o", tmp_path / "flaky.so", ROOT / "fabtests/core/flaky_getifaddrs.c")
    preload = f"{sanitizer_environment().get('LD_PRELOAD', '')} {tmp_path}/flaky.so"
    assert sources(LD_PRELOAD=preload.strip()) == sources()


@pytest.mark.parametrize(
    "value, expected",
    [
        ("ib0", "10.2.0.5:0"),
        (' "IB*" ', "10.2.0.5:0"),
        ("docker0, eth1, 10.2.0.0/24", "172.17.0.1:0 10.2.0.5:0"),
        ("10.1.0.6", "10.1.0.6:0"),
        ("fd00::/16", "[fd00:1::5]:0"),
        ("lo", "127.0.0.1:0 [::1]:0"),
        ("^eth0", "10.2.0.5:0"),
        ("^eth0,10.0.0.0/8", "172.17.0.1:0"),
    ],
)
def test_the_variable_takes_names_subnets_and_lists(value, expected):
    assert sources(FI_TCP_IFACE=value) == expected


def test_hints_choose_from_any_class():
    assert sources("-d", "docker0") == sources("-f", "172.17.0.0/16") == "172.17.0.1:0"
    assert sources("-s", "10.1.0.6", "-P", "7") == "10.1.0.6:7"
    assert sources("-s", "127.0.0.9", FI_TCP_IFACE="ib0") == "127.0.0.9:0"
    assert sources("-a", "FI_SOCKADDR_IN6") == "[fd00:1::5]:0"


def test_a_destination_chooses_by_route():
    assert sources("-n", "10.2.0.99", "-P", "7") == "10.2.0.5:0"
    assert sources("-n", "fi_sockaddr_in://172.17.0.2:7") == "172.17.0.1:0"
    assert sources("-n", "127.0.0.1") == "127.0.0.1:0"
    assert sources("-n", "10.1.0.99", FI_TCP_IFACE="ib0") == "10.2.0.5:0"


def test_a_server_listens_everywhere_unless_an_interface_is_named():
    assert sources("-s", "0.0.0.0", "-P", "7") == "0.0.0.0:7"
    assert sources("-s", "0.0.0.0", "-P", "7", FI_TCP_IFACE="ib0") == "10.2.0.5:7"


def test_a_udp_server_that_listens_everywhere_is_named_by_its_own_variable():
    # fi_pingpong's server starts its control connection with eight bytes of header, and its endpoint's sockaddr.
    ask = "until exec 3</dev/tcp/127.0.0.1/47592; do sleep 0.01; done; od -An -tu1 -j12 -N4 <&3"
    script = f'"$0" -p {need_provider("udp")} -s 0.0.0.0 & ({ask}); wait'
    env = {"FI_UDP_IFACE": "^eth0", "FI_TCP_IFACE": "eth0"}
    done = run(*host(CLUSTER)["prefix"], "bash", "-c", script, BUILD / "bin/fi_pingpong", env=env)
    assert ".".join(done.stdout.split()) == "10.2.0.5"


@pytest.mark.parametrize(
    "options, value, reason",
    [
        ("", "eht0", "FI_TCP_IFACE: no interface eht0; did you mean eth0?"),
        ("", "to-ib0", "FI_TCP_IFACE: interface to-ib0 is down or has no address"),
        ("", "192.168.0.0/16", "FI_TCP_IFACE: no interface in 192.168.0.0/16; choose from eth0, ib0, docker0, lo"),
        ("-d dokcer0", "", "no interface dokcer0; did you mean docker0?"),
        ("-d eth0", "ib0", "FI_TCP_IFACE=ib0 leaves out the named domain"),
        ("-s 10.1.0.77", "", "10.1.0.77 is not an address of this host"),
        ("-n 10.9.0.1", "", "no route to 10.9.0.1"),
        ("-n 10.1.0.9 -P 65536", "", "can't resolve node 10.1.0.9 with service 65536"),
        ("-n 10.1.0.9 -a FI_SOCKADDR_IN6", "", "10.1.0.9 is not an IPv6 address, which addr_format asks for"),
        ("-n fd00:1::9", "10.2.0.5", "no chosen interface has an IPv6 address"),
    ],
)
def test_mistakes_are_explained(options, value, reason):
    assert f"tcp: {reason}" in reasons(*options.split(), **host(CLUSTER), FI_TCP_IFACE=value)


@pytest.mark.parametrize("value", ["eht0,ib0", "^eht0"])
def test_a_misspelling_is_named_even_if_other_interfaces_remain(value):
    (line,) = fi_info(**host(CLUSTER), FI_TCP_IFACE=value).stderr.splitlines()
    assert line.endswith("FI_TCP_IFACE: no interface eht0; did you mean eth0?")


def test_locality_comes_from_sysfs(tmp_path):
    function = "devices/pci0000:3a/0000:3a:00.0/0000:3b:00.1"
    for path, text in {
        f"{function}/numa_node": 1,
        f"{function}/vendor": "0x15b3",
        f"{function}/virtio2/status": 1,
        "bus/drivers/weaver/uevent": "",
        "class/net/eth0/mtu": 9000,
        "class/net/eth0/speed": 100000,
        "class/net/ib0/speed": -1,
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    (tmp_path / function / "virtio2/driver").symlink_to("/sys/bus/drivers/weaver")
    (tmp_path / "class/net/eth0/device").symlink_to(f"../../../{function}/virtio2")
    made_up = host(CLUSTER, sysfs=tmp_path)

    done = fi_info("-d", "eth0", **made_up)
    assert (field(done, "pci"), field(done, "numa_node")) == (["0000:3b:00.1"], ["1"])
    found = json.loads(fi_info("--json", "-t", "msg", "-a", "sockaddr_in", **made_up).stdout)
    eth0, ib0 = (each["nic"] for each in found)
    assert (eth0["device_attr"]["driver"], eth0["device_attr"]["vendor_id"]) == ("weaver", "0x15b3")
    assert (eth0["link_attr"]["mtu"], eth0["link_attr"]["speed"]) == (9000, 100 * 10**9)
    assert (ib0["pci"], ib0["numa_node"], ib0["link_attr"]["speed"]) == (None, None, 0)
    assert ib0["link_attr"]["state"] == "FI_LINK_UP"
