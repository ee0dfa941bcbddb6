#!/usr/bin/env python3
"""Installs the chart, puts its jobs through scaling, lost pods and an upgrade, and checks their output."""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import images
from namespace import Cluster, CommandFailed, eventually, open_cluster, run
from release import CHART, TASK_MANAGERS, Release, payments

# Rows per second, for a job that must outlast the test's faults and for one that should end.
SLOW, FAST = 100, 1_000_000
STARTED = time.monotonic()


def step(what: str) -> None:
    print(f"[{time.monotonic() - STARTED:4.0f} s] {what}", flush=True)


def check_refusals(cluster: Cluster) -> None:
    for values, complaint in [
        ("tls.enabled=true", "must outlive any pod"),
        ("checkpoints.url=/var/lib/checkpoints", "must start with s3://"),
        ("checkpoints.url=s3://a/b,taskManager.replica=3", "replica"),
        ("checkpoints.url=s3://a/b,jobManager.replicas=2", "replicas"),
    ]:
        try:
            cluster.helm("template", CHART, "--set", values)
        except CommandFailed as refusal:
            assert complaint in str(refusal).partition("\n")[2], refusal
        else:
            raise AssertionError(f"the chart accepts {values}")
    autoscaled = "checkpoints.url=s3://a/b,taskManager.autoscaling.enabled=true,tls.enabled=false"
    manifests = cluster.helm("template", CHART, "--set", autoscaled)
    assert "horizontalpodautoscaler" in cluster.kubectl("apply", "--dry-run=server", "-f-", stdin=manifests)


def submit_from_outside(release: Release, executables: Path, work: Path) -> None:
    with release.from_outside(executables / "millrace", work) as millrace:
        printed = millrace("submit", work / "context/test-job", "--", "print", "3")
    assert [int(line) for line in printed.splitlines()] == [0, 1, 2], printed


def scale(release: Release) -> None:
    before = release.makes_progress("payments", 3)
    for replicas in (4, 1):
        step(f"Scaling to {replicas} task managers")
        release.cluster.kubectl("scale", TASK_MANAGERS, f"--replicas={replicas}")
        job = release.makes_progress("payments", 2 * replicas - 1)
        release.makes_progress("numbers", 1)
        assert job["restarts"] == before["restarts"], f"work is handed over without a failure: {job}"


def leader(release: Release) -> str:
    return "".join(re.findall(r"(millrace-jobmanager-\d)\S* \(leader\)", release.in_pod("millrace", "list")))


def lose_pods(release: Release) -> None:
    cluster, before = release.cluster, release.makes_progress("payments", 1)
    pod = eventually("a leader", lambda: leader(release))
    step(f"Deleting the leader's pod, {pod}")
    cluster.kubectl("delete", "pod", pod, "--grace-period=1")
    job = release.makes_progress("payments", 1)
    assert job["restarts"] == before["restarts"], f"the new leader adopts the job: {job}"
    release.wait_for_pods()

    step("Deleting the workers' pod")
    cluster.kubectl("delete", "pods", "--selector=app.kubernetes.io/component=taskmanager", "--grace-period=1")
    release.makes_progress("payments", 1)


def upgrade(release: Release, values: dict[str, Any]) -> None:
    secrets = release.secrets()
    release.deploy(values)
    release.wait_for_pods()
    assert release.cluster.get(TASK_MANAGERS)["spec"]["replicas"] == 1, "it stays as it was scaled"
    assert release.secrets() == secrets, "the token and the certificates survive"
    assert len(release.jobs("numbers")) == 1, "a job that has not changed is not submitted again"
    assert "CREATE TABLE" not in json.dumps(release.cluster.get("configmaps,jobs")), "a script is secret"
    try:
        release.deploy({**values, "checkpoints": {"volume": {"existingClaim": "another"}}})
    except CommandFailed as refusal:
        assert "must stay the claim" in str(refusal), refusal
    else:
        raise AssertionError("the chart replaces the volume that holds the state")


def check_output(release: Release, executables: Path, work: Path) -> None:
    run(executables / "test-job", *payments(FAST, work / "calm"), f"-Dexecution.checkpointing.dir={work}/state")
    files = [file for file in (work / "calm").rglob("*") if file.is_file()]
    expected = sorted(line for file in files for line in file.read_text().splitlines())
    found = release.committed("/shared/payments")
    assert expected and found == expected, f"{len(found)} lines differ from the {len(expected)} expected"

    release.makes_progress("numbers", 1)
    release.in_pod("millrace", "stop", "numbers")
    numbers = sorted(json.loads(line)["n"] for line in release.committed("/shared/numbers"))
    assert numbers and numbers == list(range(1, len(numbers) + 1)), numbers
    step(f"Exact output: {len(found)} lines from the compiled job, {len(numbers)} from SQL")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("target/release"), help="has millrace and test-job")
    parser.add_argument("--context", help="of kubectl, for a cluster of one node [default: start a node]")
    parser.add_argument("--load", default="", help="with --context: a command that loads an image archive")
    parser.add_argument("--storage-class", default="standard")
    parser.add_argument("--base-image", help="a Debian 12 that buildah has [default: make one]")
    parser.add_argument("--build-image", help="a Rust image that buildah has, to compile in the Dockerfile")
    args = parser.parse_args()
    if bool(args.context) != bool(args.load):
        parser.error("--context and --load go together")
    executables = args.bin.resolve()

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        step("Building the images")
        archives = images.build(executables, args.base_image, args.build_image, work)
        step("Preparing the cluster")
        with open_cluster(args.context, args.load) as cluster:
            for archive in archives:
                run(*cluster.loader, archive)
            check_refusals(cluster)
            release = Release(cluster, args.storage_class)

            step("Installing the chart, and submitting a job from outside")
            release.deploy({**release.values(SLOW), "jobs": {}})
            release.wait_for_pods()
            submit_from_outside(release, executables, work)
            step("Declaring jobs")
            release.deploy(release.values(SLOW))
            scale(release)
            lose_pods(release)

            step("Upgrading the release: every pod is replaced, and the compiled job changes")
            upgrade(release, {**release.values(FAST), "podAnnotations": {"revision": "2"}})
            release.job_when("payments", "its end", lambda job: job["state"] == "FINISHED")
            assert len(release.jobs("payments")) == 2
            check_output(release, executables, work)


if __name__ == "__main__":
    main()
