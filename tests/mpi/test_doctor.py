"""`tagwire doctor`, apart from what needs an RDMA device, which test_rdma covers."""

import json
import os
from pathlib import Path

import cluster
import suites
from launch import ON_LOOPBACK, Outcome, Tagwire, crowd, run


def statuses(outcome: Outcome, rank: int = 0) -> dict[str, str]:
    checks = json.loads(outcome.stdout)["ranks"][rank]["checks"]
    return {check["name"]: check["status"] for check in checks}


def first_failure(outcome: Outcome) -> dict[str, str]:
    assert outcome.status == 1, str(outcome)
    report = json.loads(outcome.stdout)
    assert report["ok"] is False
    return {"host": report["first_failure"]["host"], **report["first_failure"]["check"]}


def test_a_healthy_host_passes_in_the_order_of_the_checklist(tagwire: Tagwire) -> None:
    outcome = tagwire.run(["doctor", "--json"]).succeeded()
    found = statuses(outcome)
    assert list(found)[:13] == [
        *("settings", "verbs built in", "verbs library", "RDMA device", "port active"),
        *("subnet manager", "IP address", "locked memory", "open files", "cross-memory attach"),
        *("MPI", "MPI plug-in", "subnets"),
    ]
    for check in ("MPI plug-in", "provider self", "provider shm", "provider tcp"):
        assert found[check] == "ok", str(outcome)
    assert "tagwire " not in outcome.stderr, "TAGWIRE_STATS is for jobs"


def test_mpich_is_healthy_too(tagwire: Tagwire) -> None:
    on_path = {"PATH": f"{suites.mpich()}/bin:{os.environ['PATH']}"}
    found = statuses(tagwire.run(["doctor", "--json"], on_path).succeeded())
    assert (found["MPI"], found["MPI plug-in"]) == ("ok", "ok")


def test_a_bad_setting_is_the_first_failure(tagwire: Tagwire) -> None:
    outcome = tagwire.run(["doctor"], {"TAGWIRE_PORTS": "many"})
    assert outcome.status == 1
    assert 'at "settings": TAGWIRE_PORTS="many"' in outcome.stdout
    assert "What to do: " in outcome.stdout


def test_a_misspelt_setting_is_warned_of_with_the_right_name(tagwire: Tagwire) -> None:
    typo = {"TAGWIRE_PROVIDER": "shm"}
    assert "rename it TAGWIRE_PROVIDERS" in tagwire.run(["doctor"], typo).succeeded().stdout
    assert "rename it TAGWIRE_PROVIDERS" in tagwire.run(["info"], typo).succeeded().stderr


def test_what_would_stop_a_job_fails(tagwire: Tagwire) -> None:
    for name, value in (("TAGWIRE_IFACE", "absent0"), ("OMPI_MCA_pml", "ucx")):
        assert name in first_failure(tagwire.run(["doctor", "--json"], {name: value}))["detail"]


def test_verbs_that_is_asked_for_and_absent_fails(tagwire: Tagwire) -> None:
    variables = {"TAGWIRE_PROVIDERS": " Verbs", "TAGWIRE_VERBS_DEVICES": "absent0"}
    assert first_failure(tagwire.run(["doctor", "--json"], variables))["name"] == "RDMA device"


def test_few_descriptors_are_warned_of(tagwire: Tagwire) -> None:
    command = ["sh", "-c", 'ulimit -n 256; PATH= exec "$0" doctor', str(tagwire.path)]
    assert "ulimit -n" in run(command, ON_LOOPBACK).succeeded().stdout


def test_under_a_launcher_one_report_covers_every_rank(tagwire: Tagwire) -> None:
    outcome = tagwire.run(["mpirun", *crowd(3), tagwire.path, "doctor", "--json"]).succeeded()
    assert [statuses(outcome, rank)["tcp between ranks"] for rank in range(3)] == ["ok"] * 3


def test_hosts_that_share_no_network_are_named(tagwire: Tagwire, tmp_path: Path) -> None:
    with cluster.boot(tmp_path, tagwire.path) as hosts:
        job = ["--host", "alpha,beta", str(cluster.SHARED / "tagwire"), "doctor", "--json"]
        healthy = hosts.mpirun(job).succeeded()
        assert [statuses(healthy, rank)["tcp between ranks"] for rank in range(2)] == ["ok"] * 2

        failure = first_failure(hosts.mpirun(job, {"TAGWIRE_IFACE": "lo"}))
        assert (failure["host"], failure["name"]) == ("alpha", "tcp between ranks")
        assert "rank 1 on beta" in failure["detail"]
        assert "TAGWIRE_IFACE" in failure["advice"]
