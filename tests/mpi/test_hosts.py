"""Jobs that span two simulated hosts, which share neither the cache nor /tmp."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

import suites
from cluster import OPTIONS, SHARED, Cluster, boot
from launch import OB1, Outcome, Tagwire, Words, cannot, compile_c

MIB = 1 << 20
TWO_EACH = ["--host", "alpha:2,beta:2"]
SHOW = ["sh", "-c", "echo $(hostname) $TAGWIRE_PORTS $MINE"]
PORTS = {"TAGWIRE_PORTS": "20000-20100"}


def build(name: str, cluster: Cluster) -> Path:
    compile_c(Path(__file__).with_name("hosts") / f"{name}.c", cluster.shared)
    return SHARED / name


@pytest.fixture
def cluster(tagwire: Tagwire, tmp_path: Path) -> Iterator[Cluster]:
    with boot(tmp_path, tagwire.path) as hosts:
        yield hosts


def assert_shm_within_and_tcp_between(outcome: Outcome) -> None:
    outcome.assert_carried_by("shm", "tcp")
    assert outcome.stdout == "nodes=2\n"
    for provider, peers in (("shm", 1), ("tcp", 2)):
        sent = {t.rank: t.bytes // MIB for t in outcome.traffic(provider)}
        assert sent == dict.fromkeys(range(4), peers), str(outcome)


@pytest.mark.parametrize("pml", [[], OB1], ids=["cm", "ob1"])
def test_shm_within_hosts_and_tcp_between(cluster: Cluster, pml: list[str]) -> None:
    assert_shm_within_and_tcp_between(cluster.mpirun([*TWO_EACH, *pml, build("pairs", cluster)]))


def test_a_bridge_address_common_to_both_hosts_is_passed_over(
    tagwire: Tagwire, tmp_path: Path
) -> None:
    with boot(tmp_path, tagwire.path, bridged=True) as cluster:
        assert_shm_within_and_tcp_between(cluster.mpirun([*TWO_EACH, build("pairs", cluster)]))


@pytest.mark.parametrize(("hosts", "provider"), [("alpha,beta", "tcp"), ("beta:2", "shm")])
def test_a_burst_arrives_while_its_sender_sleeps(
    cluster: Cluster, hosts: str, provider: str
) -> None:
    outcome = cluster.mpirun(["--host", hosts, build("burst", cluster), SHARED / "received"])
    outcome.assert_carried_by(provider)


@pytest.mark.parametrize("hosts", ["alpha:2,beta:2", "alpha:2,beta:1"])
def test_every_kind_of_window_spans_hosts(cluster: Cluster, hosts: str) -> None:
    compile_c(Path(__file__).with_name("programs") / "windows.c", cluster.shared)
    outcome = cluster.mpirun(["--host", hosts, SHARED / "windows"])
    outcome.assert_carried_by("shm", "tcp")


@pytest.mark.parametrize("hosts", ["alpha:2,beta:1,gamma:1", "alpha:1,beta:2,gamma:4"])
def test_windows_reach_the_right_ranks_on_three_uneven_hosts(
    tagwire: Tagwire, tmp_path: Path, hosts: str
) -> None:
    with boot(tmp_path, tagwire.path, gamma=True) as cluster:
        compile_c(Path(__file__).with_name("programs") / "windows.c", cluster.shared)
        cluster.mpirun(["--host", hosts, SHARED / "windows"]).assert_carried_by("shm", "tcp")


def test_a_window_across_hosts_sums_atomics_exactly(cluster: Cluster) -> None:
    outcome = cluster.mpirun(["--host", "alpha:3,beta:2", build("window", cluster)])
    outcome.assert_carried_by("shm", "tcp")
    assert {t.rank for t in outcome.traffic("tcp") if t.one_sided} == set(range(5))


def test_a_child_spawned_on_another_host_has_the_plugin_and_settings(cluster: Cluster) -> None:
    outcome = cluster.mpirun(
        ["--host", "alpha,beta", "-n", 1, build("pairs", cluster), "spawn", "beta"]
    )
    outcome.assert_carried_by("tcp")
    assert [t.bytes // MIB for t in outcome.traffic()] == [1, 1]


def test_every_app_context_has_the_plugin(cluster: Cluster) -> None:
    pairs = build("pairs", cluster)
    contexts = ["-H", "alpha:2", "-n", "2", str(pairs), ":", "-H", "beta:2", "-n", "2", str(pairs)]
    assert_shm_within_and_tcp_between(cluster.mpirun(contexts))


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        (["-x", "MINE"], {}),
        (["--mca", "mca_base_env_list", "MINE"], {}),
        ([], {"OMPI_MCA_mca_base_env_list": "MINE"}),
    ],
    ids=["x", "env_list option", "env_list variable"],
)
def test_settings_travel_beside_the_users_own_variables(
    cluster: Cluster, options: list[str], variables: dict[str, str]
) -> None:
    context = [*options, "-H", "beta:2", "-n", "1", *SHOW]
    outcome = cluster.mpirun([*context, ":", *context], PORTS | variables | {"MINE": "kept"})
    assert outcome.succeeded().stdout == "beta 20000-20100 kept\n" * 2


def test_an_app_file_has_the_plugin_and_settings(cluster: Cluster) -> None:
    pairs = build("pairs", cluster)
    lines = f"# comment\n-H alpha:2 -n 2 {pairs}\n-x MINE=1 -H beta:2 -n 2 {pairs} // comment\n"
    (cluster.shared / "apps").write_text(lines)
    assert_shm_within_and_tcp_between(cluster.mpirun(["--app", "apps"]))


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        (["--hostfile", "hostfile"], {}),
        (["--rankfile", "rankfile", "-n", "1"], {}),
        (
            ["--mca", "rmaps_base_mapping_policy", "node"],
            {"OMPI_MCA_orte_default_hostfile": "hostfile"},
        ),
    ],
    ids=["hostfile", "rankfile", "default hostfile"],
)
def test_the_plugin_is_copied_however_hosts_are_named(
    cluster: Cluster, options: list[str], variables: dict[str, str]
) -> None:
    (cluster.shared / "hostfile").write_text("beta slots=1\n")
    (cluster.shared / "rankfile").write_text("rank 0=beta slot=0:*\n")
    cluster.mpirun([*options, "true"], variables).succeeded()
    checksums = "cksum /tmp/home/.cache/tagwire/*/*.so"
    assert cluster.shell("beta", checksums) == cluster.shell("alpha", checksums)


def test_a_cache_that_others_control_on_another_host_stops_the_launch(cluster: Cluster) -> None:
    cluster.shell("beta", "mkdir /tmp/home/.cache; chown 12345 /tmp/home/.cache")
    outcome = cluster.mpirun([*TWO_EACH, "echo", "started"])
    assert (outcome.status, outcome.stdout) == (1, "")
    assert "on beta, another user controls /tmp/home/.cache" in outcome.stderr


def test_the_provider_reaches_other_hosts_under_open_mpi(cluster: Cluster) -> None:
    job: Words = ["--libfabric", *OPTIONS, *TWO_EACH, build("pairs", cluster)]
    outcome = cluster.on("alpha", [SHARED / "tagwire", "mpirun", *job], {"TAGWIRE_STATS": "1"})
    assert_shm_within_and_tcp_between(outcome)


def test_the_provider_reaches_other_hosts_under_mpich(cluster: Cluster) -> None:
    mpich = suites.mpich()
    if mpich.is_relative_to("/tmp"):
        cannot("each host's own /tmp would hide MPICH; set XDG_CACHE_HOME to another place")
    on_path = {"PATH": f"{mpich}/bin:{os.environ['PATH']}", "MPICH_CC": "cc", "TAGWIRE_STATS": "1"}
    compile_c(Path(__file__).with_name("hosts") / "pairs.c", cluster.shared, on_path)
    reach = ["-launcher", "rsh", "-launcher-exec", f"{SHARED}/remote-shell", "-iface", "eth0"]
    job = ["-genv", "LD_LIBRARY_PATH", f"{mpich}/lib", *reach, "-hosts", "alpha:2,beta:2"]
    outcome = cluster.on("alpha", [SHARED / "tagwire", "mpirun", *job, SHARED / "pairs"], on_path)
    outcome.assert_carried_by("shm", "tcp")
    assert cluster.shell("beta", "ls -A /tmp/home/.cache/tagwire/*") == "libtagwire-fi.so\n"
