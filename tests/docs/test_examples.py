"""Runs the examples of each page of the manual, in order, in a folder that holds a copy of `examples`.

| Block | Is |
|---|---|
| With `title="some/path"` | Lines of that file of the repository, in order |
| With `title="name"` | Saved under that name |
| `python`, `sh` | Run |
| `console` | Run, and held to the output below each `$`. `UPDATE_EXPECT=1` rewrites that |

Rust's documentation tests run the Rust in `cells.md`, and `tests/c` runs `c.md`.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
PAGES = sorted(page for page in ROOT.glob("docs/*.md") if not page.name.startswith("performance-"))

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
COMMAND = r"(?:.*\\\n)*.+\n"
DECIMAL = re.compile(r"([-+]?\d+\.\d+(?:e[-+]?\d+)?)")
TESTED_ELSEWHERE = {("cells.md", "rust"), ("c.md", "python"), ("c.md", "c"), ("c.md", "sh")}
# Builds and tests, and what needs a GPU, the network or minutes.
NOT_RUN = re.compile(r"cargo (?!run -p)|pytest|unittest|tests/|pip install|torchrun|nvcc|libsnake_cuda")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Its GPU is the mock, for which kernels are generated but not run."""
    mock = tmp_path_factory.mktemp("mock")
    for source in ("cuda", "nvrtc"):
        flags = ["-shared", "-fPIC", "-DVERSION=130", "-DARCHITECTURES=80"]
        subprocess.run(["cc", *flags, ROOT / f"tests/mock/{source}.c", "-o", mock / f"lib{source}.so"], check=True)
    path = f"{TARGET / 'debug'}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "LD_LIBRARY_PATH": str(mock), "CUDA_HOME": str(mock), "RITO_CACHE_DIR": ""}


def run(command, environment):
    command = re.sub(r"cargo run -p \S+ --example ", "target/debug/examples/", command)
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, command + done.stdout + done.stderr
    return done.stdout


def pieces(output):
    """Text and numbers in turn, since the last digit of a number may depend on the processor."""
    return [float(piece) if index % 2 else piece for index, piece in enumerate(DECIMAL.split(output))]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_of_a_page(page, environment, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(ROOT / "examples/lstm", tmp_path, dirs_exist_ok=True)
    (tmp_path / "schemas").symlink_to(ROOT / "schemas")
    (tmp_path / "target").symlink_to(TARGET)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, title, code in BLOCK.findall(page.read_text()):
        if "/" in title:
            source = map(str.strip, (ROOT / title).read_text().splitlines())
            assert all(line.strip() in source for line in code.splitlines()), f"not in {title}:\n{code}"
        elif (page.name, language) in TESTED_ELSEWHERE or language == "text":
            continue
        elif language == "python":
            # Inductor would take half a minute, and `test_compile.py` covers it.
            with torch.compiler.set_stance(force_backend="aot_eager"):
                exec(compile(code, title or page.name, "exec"), names)  # noqa: S102
        elif language == "sh":
            for command in re.findall(COMMAND, code):
                if not NOT_RUN.search(command):
                    run(command, environment)
        elif language == "console":
            commands = re.findall(rf"^\$ ({COMMAND})", code, re.MULTILINE)
            session = "".join(f"$ {command}{run(command, environment)}" for command in commands)
            if os.environ.get("UPDATE_EXPECT"):
                page.write_text(page.read_text().replace(f"```console\n{code}```", f"```console\n{session}```"))
            else:
                assert pieces(session) == pytest.approx(pieces(code), abs=1.5e-3), session
        else:
            assert title, f"nothing checks this block:\n{code}"
            Path(title).write_text(code)
