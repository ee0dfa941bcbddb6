"""Builds the cluster's image and a job's with buildah, and needs no registry."""

import os
import shutil
from pathlib import Path

from namespace import ROOT, run

DEBIAN = "localhost/millrace-test-debian:12"
REPOSITORY, TAG = "localhost/millrace-test", "latest"
JOB_IMAGE = f"{REPOSITORY}-job:{TAG}"
BUILD = ["buildah", "bud", "--network=host", "--pull-never", "--layers", "--force-rm"]


def install_tools() -> None:
    if missing := [tool for tool in ("buildah", "debootstrap", "runc") if not shutil.which(tool)]:
        if os.geteuid() != 0:
            raise SystemExit(f"Install {', '.join(missing)} first.")
        run("apt-get", "update")
        run("apt-get", "install", "--yes", "--no-install-recommends", *missing)


def debian(work: Path) -> str:
    """A minimal Debian, which is made once and kept among buildah's images."""
    if DEBIAN not in run("buildah", "images", "--format={{.Name}}:{{.Tag}}").split():
        run("debootstrap", "--variant=minbase", "bookworm", work / "debian/root")
        shutil.rmtree(work / "debian/root/var/cache/apt")
        (work / "debian/Dockerfile").write_text("FROM scratch\nCOPY root /\n")
        run(*BUILD, "--tag", DEBIAN, work / "debian")
    return DEBIAN


def build(executables: Path, base_image: str | None, build_image: str | None, work: Path) -> list[Path]:
    """Returns the images' archives. With a `build_image`, the Dockerfile compiles `millrace` itself."""
    install_tools()
    image, context = f"{REPOSITORY}:{TAG}", work / "context"
    context.mkdir()
    for name in ("millrace", "test-job"):
        run("strip", "-o", context / name, executables / name)
    origin = [f"--build-arg=BUILD_IMAGE={build_image}", str(ROOT)] if build_image else [
        "--target=prebuilt", str(context)]
    run(*BUILD, "--file", ROOT / "deploy/Dockerfile", "--tag", image,
        f"--build-arg=BASE_IMAGE={base_image or debian(work)}", *origin)
    (context / "Dockerfile").write_text(f"FROM {image}\nCOPY test-job /jobs/\n")
    run(*BUILD, "--tag", JOB_IMAGE, context)
    archives = {image: work / "millrace.tar", JOB_IMAGE: work / "job.tar"}
    for name, archive in archives.items():
        run("buildah", "push", name, f"docker-archive:{archive}:{name}")
    run("buildah", "rmi", *archives)
    return list(archives.values())
