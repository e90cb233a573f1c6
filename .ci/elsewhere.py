"""Run the tests on another platform's Python and wheels, from x86-64 Linux.

    python .ci/elsewhere.py windows             the suite, under Wine
    python .ci/elsewhere.py arm                 the kernels and short runs, under QEMU
    python .ci/elsewhere.py windows -m rl_zoo3.train --algo dqn --env CartPole-v1     any other Python command

It needs micromamba and uv, and from Debian `wine wine64`, or `qemu-user libc6-arm64-cross`. The first call installs
that platform's Python under `build/`. Wine is not Windows, and QEMU is not a Mac: see docs/platforms.md.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
VERSION = (PROJECT / ".python-version").read_text().strip()


def install(home: Path, conda_platform: str, wheel_platform: str, packages: str) -> None:
    """Put conda-forge's Python into `home`, and the project's libraries from PyPI into its folder `packages`."""
    if (done := home / "installed").exists():
        return
    create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "--platform", conda_platform]
    subprocess.run([*create, "--prefix", home, f"python={VERSION}"], check=True)
    target = ["--python-version", VERSION, "--python-platform", wheel_platform, "--target", home / packages]
    wanted = ["--requirements", PROJECT / "pyproject.toml", "--extra", "sweep"]
    wanted += ["pytest", "pytest-xdist", "ipykernel", "nbclient", "onnxruntime", "onnxscript", "build", "setuptools"]
    subprocess.run(["uv", "pip", "install", "--quiet", "--only-binary", ":all:", *target, *wanted], check=True)
    done.touch()


def windows(work: Path, words: list[str]) -> int:
    install(home := work / "python", "win-64", "x86_64-pc-windows-msvc", "Lib/site-packages")
    os.environ.update(
        WINEPREFIX=str(work / "drive"),
        WINEPATH=f"Z:{home}/Library/bin",
        WINEDEBUG="-all",
        # Wine 8's own C runtime is incomplete for NumPy, its WMI for `platform`, and its NUMA calls for OpenMP.
        WINEDLLOVERRIDES="ucrtbase=native,builtin;wbemprox=;winedbg.exe=",
        KMP_AFFINITY="disabled",
        PYTHONPATH=f"Z:{PROJECT}",
        NUMBA_CACHE_DIR=f"Z:{work}/compiled",
        PYTHONUNBUFFERED="1",
    )
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run(["wine", "winecfg", "-v", "win10"], check=True, **quiet)  # Wine's services start here, too
    # Wine 8 lacks a library that Jupyter loads, and a function with which setuptools builds a wheel.
    suite = ["-m", "pytest", "-n", "2", "--ignore", "tests/test_notebook.py", "-k", "not built_wheel"]
    command = ["wine", home / "python.exe", *(words or suite)]
    # Windows Python takes only pipes for its streams here.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as python:
        while output := python.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return python.returncode


def arm(work: Path, words: list[str]) -> int:
    install(home := work / "python", "linux-aarch64", "aarch64-manylinux_2_28", f"lib/python{VERSION}/site-packages")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    variables |= {"PYTHONPATH": str(PROJECT), "NUMBA_CACHE_DIR": str(work / "compiled")}
    # QEMU looks for each file under this folder first. torch asks the kernel which processor it has.
    if not (root := work / "root").exists():
        (identity := root / "sys/devices/system/cpu/cpu0/regs/identification").mkdir(parents=True)
        (identity / "midr_el1").write_text("0x00000000414fd0c1\n")
        (root / "proc").mkdir()
        about = (
            "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0c\nCPU revision\t: 1\n"
        )
        (root / "proc/cpuinfo").write_text("".join(f"processor\t: {n}\n{about}\n" for n in range(os.cpu_count())))
        (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    processor = ["-cpu", "neoverse-n1", "-L", root]  # NEON without SVE, as Apple's have
    # QEMU follows a fork, but cannot start a new ARM program, so the slow tests are left out.
    names = "passes", "kernel_cnn", "optimizers", "wrappers", "timetables"
    files = [f"{PROJECT}/tests/test_{name}.py" for name in names]
    words = words or ["-m", "pytest", "-m", "not slow", *files]
    return subprocess.run(["qemu-aarch64", *processor, home / f"bin/python{VERSION}", *words], env=variables).returncode


if __name__ == "__main__":
    platforms = {"windows": (windows, "wine"), "arm": (arm, "qemu-aarch64")}
    if len(sys.argv) < 2 or sys.argv[1] not in platforms:
        sys.exit(__doc__)
    run, emulator = platforms[sys.argv[1]]
    if missing := [name for name in ("micromamba", "uv", emulator) if not shutil.which(name)]:
        sys.exit(f"Install {' and '.join(missing)} first.\n\n{__doc__}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling torch's source at each start would take minutes
    (folder := PROJECT / "build" / sys.argv[1]).mkdir(parents=True, exist_ok=True)
    sys.exit(run(folder, sys.argv[2:]))
