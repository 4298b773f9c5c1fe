"""The verbs providers on Soft-RoCE, in an emulated machine: conformance, MPI and the doctor."""

import json
import re
from pathlib import Path

import pytest

import guest
import suites
from guest import line
from launch import ANY_USER, RELIABLE_SPAWN, ROOT, Outcome, Tagwire, compile_c, crowd, run
from test_doctor import first_failure, statuses

Outcomes = dict[str, Outcome]

# Each fabric of the conformance suite, and which of its tests to run; the slowest first.
FABRICS = {
    "verbs_ud": "",
    "verbs": "",
    # It differs from verbs only in how links start and end.
    "rdmacm": "(?:addresses|admission|closing|death|messages|processes|rdma|strangers)::",
    "verbs_rails": "(?:rma|closing|messages)::",
}
# Emulation is too slow for these: two open many endpoints, and one bounds a round trip's CPU time.
NATIVE_ONLY = re.compile("live_peers_are_cheap|a_last_message_arrives|waiters_that_share_a_core")
WAYS = {
    "verbs": {"TAGWIRE_PROVIDERS": "verbs"},
    "rdmacm": {"TAGWIRE_PROVIDERS": "verbs", "TAGWIRE_VERBS_CONNECT": "rdmacm"},
    "verbs-ud": {"TAGWIRE_PROVIDERS": "verbs-ud"},
}
# Emulation makes everything that Open MPI loads and probes cost seconds.
QUICK_START = {
    "HWLOC_PLUGINS_PATH": "/nonexistent",
    "HWLOC_COMPONENTS": "linux,stop",
    "OMPI_MCA_plm": "rsh",
    "OMPI_MCA_ras": "^slurm,gridengine,simulator",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
# What is wrong, how to bring it about, and words of the advice.
FAULTS = {
    "verbs library": ("mount --bind /dev/null /usr/lib/*/libibverbs.so.1", "rdma-core"),
    "RDMA device": ("mount -t tmpfs none /dev/infiniband", "device"),
    "port active": ("export TAGWIRE_VERBS_DEVICES=cut", "cable"),
    "IP address": ("export TAGWIRE_VERBS_DEVICES=bare", "ip address add"),
    "locked memory": ("ulimit -l 64", "ulimit -l"),
}
SPARE_DEVICES = """
export PATH=$PATH:/usr/sbin
if [ ! -e /sys/class/net/twin ]; then
ip link add cut type dummy; ip link add bare up type dummy; ip link add twin up type dummy
for name in cut bare; do rdma link add $name type rxe netdev $name; done
ip address add 10.9.0.2/24 dev twin
fi
"""


def prepare(_: Tagwire) -> Path:
    """The conformance suite, with only the crates optimised that emulation would slow the most."""
    levels = [f"profile.test.package.{it}" for it in ("tagwire.opt-level=1", "sha2.opt-level=3")]
    build = ["cargo", "test", "--locked", "--package", "tagwire", "--test", "conformance"]
    build += ["--manifest-path", str(ROOT / "Cargo.toml"), "--no-run", "--message-format=json"]
    build += [word for level in levels for word in ("--config", level)]
    messages = map(json.loads, run(build, deadline=1200).succeeded().stdout.splitlines())
    (suite,) = (message["executable"] for message in messages if message.get("executable"))
    return Path(suite)


@pytest.fixture(scope="module")
def conformance(prepared: Path, tmp_path_factory: pytest.TempPathFactory) -> Outcomes:
    folder = tmp_path_factory.mktemp("conformance")
    run(["strip", "--strip-debug", "-o", folder / "suite", prepared]).succeeded()
    listed = run([folder / "suite", "--list", "--ignored"]).succeeded().stdout

    def job(fabric: str) -> str:
        tests = re.findall(rf"^({FABRICS[fabric]}\S+::{fabric}): test$", listed, re.MULTILINE)
        quick = (test for test in tests if not NATIVE_ONLY.search(test))
        return line(["/tmp/suite", "--ignored", "--exact", *quick])

    return guest.boot(folder, [], "cp suite /tmp", {name: job(name) for name in FABRICS}, each=600)


@pytest.mark.parametrize("fabric", FABRICS)
def test_conformance(conformance: Outcomes, fabric: str) -> None:
    passed = re.findall(r"test result: ok\. (\d+) passed", conformance[fabric].succeeded().stdout)
    assert int(passed[-1]) > (20 if FABRICS[fabric] else 150)


@pytest.fixture(scope="module")
def mpi(tagwire: Tagwire, tmp_path_factory: pytest.TempPathFactory) -> Outcomes:
    folder = tmp_path_factory.mktemp("mpi")

    def mpirun(way: str, program: Path) -> str:
        ours = {"TAGWIRE_STATS": "1", "TAGWIRE_IFACE": "rail0", **WAYS[way]}
        variables = ANY_USER | RELIABLE_SPAWN | QUICK_START | ours
        assignments = [f"{name}={value}" for name, value in variables.items()]
        return line(["env", *assignments, "/tmp/tagwire", "mpirun", *crowd(2), program])

    window = compile_c(ROOT / "tests/rdma/window.c", folder)
    jobs = {f"window-{way}": mpirun(way, window) for way in WAYS}
    jobs |= {name: mpirun("verbs", path) for name, path in suites.rsmpi_examples().items()}
    install = line(["cp", tagwire.path, "/tmp/tagwire"])
    return guest.boot(folder, [tagwire.path.parent, suites.CACHE], install, jobs)


def test_the_mpi_crates_examples(mpi: Outcomes, subtests: pytest.Subtests) -> None:
    examples = suites.rsmpi_examples()
    for name in examples:
        with subtests.test(name):
            assert mpi[name].succeeded().traffic() == mpi[name].traffic("verbs"), str(mpi[name])
    # The others send nothing from one rank to another.
    assert sum(bool(mpi[name].traffic("verbs")) for name in examples) > len(examples) / 2


@pytest.mark.parametrize("way", WAYS)
def test_a_window(mpi: Outcomes, way: str) -> None:
    outcome, provider = mpi[f"window-{way}"], WAYS[way]["TAGWIRE_PROVIDERS"]
    outcome.assert_carried_by(provider)
    assert outcome.one_sided(provider) > 0
    operations = [int(count) for count in re.findall(r" rdma=(\d+)", outcome.stderr)]
    # Each rank's put and get.
    assert operations == ([2, 2] if provider == "verbs" else []), str(outcome)


@pytest.fixture(scope="module")
def doctor(tagwire: Tagwire, tmp_path_factory: pytest.TempPathFactory) -> Outcomes:
    # Without mpirun on PATH it skips Open MPI, which test_doctor covers.
    examine = "PATH=/nowhere /tmp/tagwire doctor --json"
    healthy = {
        "alone": examine,
        "job": "PATH=/nowhere /tmp/tagwire run -n 2 /tmp/tagwire doctor --json",
    }
    faulty = {
        f"fault{n}": SPARE_DEVICES
        + line(["unshare", "--mount", "bash", "-ec", f"{cause}; {examine}"])
        for n, (cause, _) in enumerate(FAULTS.values())
    }
    folder, install = tmp_path_factory.mktemp("doctor"), line(["cp", tagwire.path, "/tmp/tagwire"])
    return guest.boot(folder, [tagwire.path.parent], install, healthy | faulty)


def test_the_doctor_passes_a_healthy_fabric(doctor: Outcomes) -> None:
    alone = statuses(doctor["alone"].succeeded())
    for check in ("port active", "IP address", "locked memory", "subnets"):
        assert alone[check] == "ok", str(doctor["alone"])
    for provider in ("verbs", "verbs-ud"):
        assert alone[f"provider {provider}"] == "ok"
        for rank in range(2):
            assert statuses(doctor["job"].succeeded(), rank)[f"{provider} between ranks"] == "ok"


@pytest.mark.parametrize("check", FAULTS)
def test_the_doctor_names_the_first_fault(doctor: Outcomes, check: str) -> None:
    outcome = doctor[f"fault{list(FAULTS).index(check)}"]
    failure = first_failure(outcome)
    assert failure["name"] == check, str(outcome)
    assert FAULTS[check][1] in failure["advice"]
    assert statuses(outcome)["subnets"] == "warning"
