"""The MTL and the BTL share one endpoint."""

from pathlib import Path

import pytest

from launch import PROVIDERS, Tagwire, compile_c

RANKS = 3


def mapped(maps: Path, name: str) -> set[str]:
    """The inodes of the mapped files that have this in their names."""
    return {line.split()[4] for line in maps.read_text().splitlines() if name in line}


def test_one_endpoint_one_listener_and_one_set_of_rings(tagwire: Tagwire, tmp_path: Path) -> None:
    program = compile_c(Path(__file__).with_name("hosts") / "footprint.c", tmp_path)
    # tcp listens once on each address that it is given.
    outcome = tagwire.mpirun("shm,tcp", RANKS, [program, tmp_path], {"TAGWIRE_IFACE": "127.0.0.1"})
    outcome.assert_carried_by("shm")
    assert sorted(t.rank for t in outcome.traffic()) == list(range(RANKS))
    assert all(0 < t.one_sided < t.messages for t in outcome.traffic()), str(outcome)

    homes: set[str] = set()
    for rank in range(RANKS):
        maps = tmp_path / f"{rank}.maps"
        assert len(mapped(maps, "_tagwire.so")) == 1
        assert len(mapped(maps, "memfd:tagwire-ring")) == 2 * (RANKS - 1)
        listeners = set(maps.with_suffix(".listeners").read_text().split())
        assert sorted(listener.split(":")[0] for listener in listeners) == ["inet", "unix"]
        homes |= mapped(maps, "memfd:tagwire-home")
    assert len(homes) == RANKS


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("closed", ["mtl", "btl"])
def test_closing_either_component_leaves_the_other_working(
    tagwire: Tagwire, tmp_path: Path, closed: str, provider: str
) -> None:
    program = compile_c(Path(__file__).with_name("hosts") / "close_one.c", tmp_path)
    # osc/tagwire would hold the endpoint too, and take the puts from the BTL.
    outcome = tagwire.mpirun(provider, 2, ["--mca", "osc", "rdma", program, closed])
    outcome.assert_carried_by(provider)
    for rank in outcome.traffic():
        later = rank.one_sided if closed == "mtl" else rank.messages - rank.one_sided
        assert later >= 1000, str(outcome)
