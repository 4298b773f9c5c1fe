"""The installed Python package under the real torchrun. `make test-pytorch` sets it up."""

import os
import re
import socket
from pathlib import Path

import pytest

from launch import ON_LOOPBACK, ROOT, Outcome, Words, run

HERE = Path(__file__).parent


def torchrun(ranks: int, arguments: Words, provider: str = "shm") -> Outcome:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {
        "GLOO_SOCKET_IFNAME": "lo",
        "TAGWIRE_IFACE": "lo",
        "TAGWIRE_PROVIDERS": provider,
        "TAGWIRE_STATS": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONWARNINGS": "ignore",
    }
    launcher = [os.environ["TORCH_PYTHON"], "-m", "torch.distributed.run"]
    place: Words = ["--master-addr", "127.0.0.1", "--master-port", port, "--nproc-per-node", ranks]
    return run([*launcher, *place, *arguments], variables, deadline=300).succeeded()


@pytest.mark.parametrize(("provider", "ranks"), [("shm", 3), ("tcp", 2)])
def test_calls(provider: str, ranks: int) -> None:
    outcome = torchrun(ranks, [HERE / "calls.py"], provider)
    outcome.assert_carried_by(provider)
    assert outcome.stdout.count("passed wrappers") == ranks


def test_restart_timeouts_and_death() -> None:
    outcome = torchrun(3, ["--max-restarts", 1, HERE / "failures.py"])
    assert outcome.stdout.count("passed death") == 2


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_training_follows_gloo(parallel: str) -> None:
    def losses(backend: str, *providers: str) -> list[float]:
        options: Words = ["--backend", backend, "--parallel", parallel, "--steps", 30]
        text: Words = ["--text", ROOT / "LICENSE-APACHE"]
        outcome = torchrun(2, [ROOT / "examples/pytorch/train.py", *options, *text])
        outcome.assert_carried_by(*providers)
        return [float(loss) for loss in re.findall(r"loss (\S+)", outcome.stdout)]

    ours = losses("tagwire", "shm")
    assert len(ours) == 30
    assert ours[-1] < 0.6 * ours[0]
    assert ours == pytest.approx(losses("gloo"), rel=1e-5)


def test_the_package_is_an_nccl_plugin(tmp_path: Path) -> None:
    sources, harness = ROOT / "tests/mpi/plugins", tmp_path / "nccl.so"
    flags = ["-O2", "-shared", "-fPIC", "-pthread", f"-I{sources}"]
    run(["cc", *flags, sources / "nccl.c", "-o", harness, "-ldl"]).succeeded()
    one_endpoint = {"TAGWIRE_PROVIDERS": "tcp", "TAGWIRE_NCCL_THREADS": "0"}
    variables = ON_LOOPBACK | one_endpoint | {"TAGWIRE_STATS": "1"}
    outcome = run([os.environ["TORCH_PYTHON"], HERE / "nccl.py", harness], variables).succeeded()
    assert re.findall(r"tagwire process \d+: (\w+) messages", outcome.stderr) == ["tcp"] * 3
