"""Compiles the kernels of a whole CUDA program to a cubin with nvcc. Nothing is linked or run."""

import contextlib
import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from microbench.core.errors import MicrobenchError, SkipError
from microbench.toolchain import nvrtc

_TIMEOUT_S = 600
_HOST_COMPILER_FLAGS = ("-ccbin", "--compiler-bindir")
# nvcc starts its stages through a shell, which would act on these characters in an option.
_SHELL_SYNTAX = re.compile(r"[$`;|&\n]")


def find(flags: Sequence[str] = ()) -> Path:
    """Return the nvcc of NVIDIA's wheel, or else of a toolkit. Raise `SkipError` if it or g++ is missing."""
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    candidates = [*_in_wheel(), shutil.which("nvcc"), *(Path(home, "bin", "nvcc") for home in homes)]
    path = next((Path(candidate) for candidate in candidates if candidate and os.access(candidate, os.X_OK)), None)
    if path is None:
        remedy = 'Install the CUDA extra from the checkout: pip install ".[cu13]".'
        if nvrtc.version()[0] < 13:
            remedy = "CUDA 12's wheels have none, so install a CUDA toolkit, and put its nvcc on the PATH."
        raise SkipError(f"Host code and the C++ standard library need nvcc, which is missing. {remedy}")
    names_host_compiler = "NVCC_CCBIN" in os.environ or any(flag.startswith(_HOST_COMPILER_FLAGS) for flag in flags)
    if not names_host_compiler and not (shutil.which("g++") and shutil.which("gcc")):
        raise SkipError(
            "Host code and the C++ standard library need g++, which is not on the PATH. "
            "Install it, as with `apt install g++`."
        )
    return path


def _in_wheel() -> list[Path]:
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc") or []
    except importlib.metadata.PackageNotFoundError:
        return []
    return [Path(file.locate()) for file in files if file.name == "nvcc"]


def compile_text(name: str, text: str, target: str, folders: Sequence[Path], flags: Sequence[str]) -> dict[str, str]:
    """Return the "cubin" in hex, the "log" and the name of the "compiler". Headers are searched for in `folders`."""
    program = str(find(flags))
    if unsafe := next(filter(_SHELL_SYNTAX.search, flags), None):
        raise MicrobenchError(f"nvcc would pass {unsafe!r} to a shell. Write it as a #define in the source.")
    with tempfile.TemporaryDirectory(prefix="microbench-") as scratch:
        # The user's file and folders get plain names, so that none of their characters reach nvcc's shell.
        source, cubin = Path(scratch, "source.cu"), Path(scratch, "source.cubin")
        source.write_text(f'#line 1 "{name}"\n{text}\n', encoding="utf-8")
        links = {Path(scratch, f"folder{index}"): folder for index, folder in enumerate(folders)}
        for link, folder in links.items():
            link.symlink_to(folder)
        options = ["--cubin", f"--gpu-architecture={target}", "--ptxas-options=-v", *(f"-I{link}" for link in links)]
        status, log = _run([program, *options, *flags, "--output-file", str(cubin), str(source)], scratch)
        for link, folder in links.items():
            log = log.replace(str(link), str(folder))
        log = log.replace(str(source), name)
        if status or not cubin.is_file():
            raise MicrobenchError(f"{name} does not compile:\n{log}")
        release = re.search(r"\bV(\d+\.\d+\.\d+)", _run([program, "--version"], scratch)[1])
        compiler = f"nvcc {release[1]}" if release else "nvcc"
        return {"cubin": cubin.read_bytes().hex(), "log": log, "compiler": compiler}


def _run(command: Sequence[str], scratch: str) -> tuple[int, str]:
    environment = {**os.environ, "TMPDIR": scratch, "LC_ALL": "C"}  # the messages are parsed, so they must be English
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=_TIMEOUT_S)[0]
        except subprocess.TimeoutExpired:
            raise MicrobenchError(f"nvcc took over {_TIMEOUT_S} s. Build a cubin yourself, and pass that.") from None
        finally:
            if process.returncode is None:  # after a timeout or an interrupt, nvcc's stages must stop too
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output.decode(errors="replace").strip()
