"""FI_PROVIDER, provider names in hints, FI_HOOK, and the explanations when nothing matches."""

import pytest

from info_tool import fi_info, field, provider_names, providers, reasons

RXM = "tcp;ofi_rxm"


def test_providers_come_in_rank_order():
    found = providers()
    assert found == [name for name in ("auto", "verbs", "tcp", "shm", "udp") if name in found]
    assert {"tcp", "shm"} <= set(found)


@pytest.mark.parametrize(
    "spelling", ["shm,tcp", "TCP,Shm", " tcp , shm ", '"tcp,shm"', "'tcp','shm'", "tcp shm", "tcp,,shm,", "tcp,shm\r"]
)
def test_a_list_selects_in_any_order_and_spelling(spelling):
    assert providers(FI_PROVIDER=spelling) == ["tcp", "shm"]


@pytest.mark.parametrize("spelling", ["^auto,udp,verbs,tcp", "^ auto, udp, verbs, TCP", "^auto,^udp,^verbs,^tcp"])
def test_a_caret_negates_the_whole_list(spelling):
    assert providers(FI_PROVIDER=spelling) == ["shm"]


def test_a_provider_that_this_host_lacks_is_no_mistake():
    assert providers(FI_PROVIDER="psm3,tcp") == ["tcp"]
    assert "tcp" in providers(FI_PROVIDER="^psm3,efa")


@pytest.mark.parametrize("name", [RXM, "ofi_rxm;tcp", "TCP; OFI_RXM"])
def test_rxm_names_give_rdm_endpoints(name):
    for done in fi_info(FI_PROVIDER=name), fi_info("-p", name):
        assert (field(done, "provider"), field(done, "type")) == ([RXM], ["FI_EP_RDM"])


def test_rxm_names_combine_with_others():
    assert providers("-p", "ofi_rxm", FI_PROVIDER="tcp") == [RXM]
    assert providers("-p", "tcp", FI_PROVIDER=RXM) == [RXM]
    assert providers(FI_PROVIDER=f"{RXM},shm") == [RXM, "shm"]
    assert f"{RXM}: ok" in fi_info("--check", "-p", RXM).stdout
    assert f"{RXM}: has only FI_EP_RDM endpoints" in reasons("-p", RXM, "-t", "FI_EP_MSG")
    assert "ofi_rxm: goes only with tcp and verbs" in reasons("-p", "shm;ofi_rxm")
    assert "tcp: left out by FI_PROVIDER=ofi_rxm" in reasons(FI_PROVIDER="ofi_rxm")


@pytest.mark.parametrize("excluded", ["^tcp", "^ofi_rxm", f"^{RXM}"])
def test_rxm_names_can_be_excluded(excluded):
    assert reasons("-p", RXM, FI_PROVIDER=excluded)[-1].endswith(f"left out by FI_PROVIDER={excluded}")
    assert ("tcp" in providers(FI_PROVIDER=excluded)) == (excluded != "^tcp")


def test_aliases_are_listed_last_without_being_asked_for():
    assert provider_names()[-2:] == [RXM, "sockets"]
    assert provider_names("-p", "tcp") == provider_names(FI_PROVIDER="tcp") == ["tcp", RXM]
    assert provider_names("-t", "msg")[-2:] == ["tcp", "sockets"]
    assert provider_names(FI_PROVIDER="shm,tcp,sockets") == ["tcp", "shm", RXM, "sockets"]
    for names in provider_names(FI_PROVIDER="^tcp"), provider_names("-p", "^tcp"):
        assert not {"tcp", RXM, "sockets"} & set(names)
    assert provider_names(FI_PROVIDER="^sockets")[-1] == RXM


@pytest.mark.parametrize("name", ["sockets", " Sockets "])
def test_sockets_is_another_name_for_tcp(name):
    for done in fi_info(FI_PROVIDER=name), fi_info("-p", name):
        assert (field(done, "provider"), field(done, "type")) == (["sockets"], ["FI_EP_RDM", "FI_EP_MSG"])
        assert done.stderr == ""
    assert "sockets: ok" in fi_info("--check", "-p", "sockets").stdout
    assert reasons("-p", name, FI_PROVIDER="shm")[1:] == ["sockets: left out by FI_PROVIDER=shm"]


def test_the_hint_can_exclude():
    assert providers("-p", "^tcp", FI_PROVIDER="tcp,shm") == ["shm"]


def test_hidden_providers_are_listed():
    assert "shm:" in fi_info("-l", FI_PROVIDER="tcp").stdout.splitlines()


def test_shm_accepts_remote_comm_only_when_named_alone():
    assert providers("-c", "FI_REMOTE_COMM", FI_PROVIDER="tcp,shm") == ["tcp"]
    assert providers("-c", "FI_REMOTE_COMM", FI_PROVIDER="shm") == ["shm"]
    assert providers("-c", "FI_REMOTE_COMM", "-p", "shm") == ["shm"]
    assert "FI_REMOTE_COMM" not in fi_info("-v", FI_PROVIDER="shm").stdout


def test_each_provider_says_what_it_lacks():
    assert {f"{name}: lacks FI_RMA_PMEM" for name in providers()} <= set(reasons("-c", "FI_MSG|FI_RMA_PMEM"))
    lines = reasons("-t", "FI_EP_MSG", "-c", "FI_DIRECTED_RECV")
    assert {"shm: lacks FI_EP_MSG", "tcp: lacks FI_DIRECTED_RECV"} <= set(lines)
    assert reasons("-p", "tcp", FI_PROVIDER="shm")[1:] == ["tcp: left out by FI_PROVIDER=shm"]
    assert reasons("-p", "shm", "-a", "FI_SOCKADDR_IN")[1:] == ["shm: lacks FI_SOCKADDR_IN"]


def test_a_misspelt_provider_is_named():
    assert "no provider tpc; did you mean tcp?" in reasons("-p", "tpc")
    for options in [], ["-p", "tcp"]:
        assert reasons(*options, FI_PROVIDER="tpc")[0].endswith("FI_PROVIDER: no provider tpc; did you mean tcp?")
    assert "no provider smh; did you mean shm?" in fi_info(FI_PROVIDER="^smh").stderr
    assert reasons("-p", "pigeon")[1].startswith("no provider pigeon; choose from ")


@pytest.mark.parametrize("hooks", ["trace", "ofi_hook_trace", " Perf ; TRACE ", "trase;trace", ""])
def test_hooks_wrap_the_fabric(hooks):
    log = fi_info("--check", "-p", "shm", FI_HOOK=hooks, FI_LOG_LEVEL="trace").stderr
    assert ("fi_send" in log) == bool(hooks)
    assert ("FI_HOOK: no hook trase; did you mean trace?" in log) == ("trase" in hooks)
