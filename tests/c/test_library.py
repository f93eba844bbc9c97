"""Builds C and C++ programs against an installed libritornello, and runs them under AddressSanitizer.

It installs what `cargo build --workspace --lib` has built.
"""

import os
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[2]
HERE = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fsanitize=address", "-g"]
DTLN = ROOT / "../shared/models/files/dtln_1.onnx"


def run(*command, cwd=ROOT, **options) -> bytes:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    run("engine/c/install", folder / "first", ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def build(prefix, tmp_path):
    """Compiles a C program with the flags that pkg-config gives."""

    def compile(source, *more):
        environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "ritornello", env=environment).decode())
        program = tmp_path / Path(source).stem
        run("cc", "-std=c99", *STRICT, source, *more, *flags, "-lm", f"-Wl,-rpath,{prefix}/lib", "-o", program)
        return program

    return compile


def test_each_call_with_good_and_bad_arguments(build, tmp_path):
    run("cc", "-shared", "-fPIC", "-Ischemas/include", "tests/plugins/v1/plugin.c", "-lm", "-o", tmp_path / "plugin.so")
    run(build(HERE / "calls.c"), tmp_path / "plugin.so")


def test_a_warm_stream_allocates_nothing_and_makes_no_system_call(build):
    run(build(HERE / "real_time.c"))


def test_four_threads_in_cpp_by_cmake_with_both_libraries(prefix, tmp_path):
    run("cmake", "-S", HERE, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_FLAGS={' '.join(STRICT)}")
    run("cmake", "--build", tmp_path, "--parallel", "2")
    run(tmp_path / "shared_threads")
    run(tmp_path / "static_threads")


def test_a_version_1_program_runs(build):
    run(build(HERE / "v1/program.c", "-Itests/plugins/v1"))


@pytest.mark.parametrize("library", [["--dynamic", "libritornello.so"], ["libritornello.a"]], ids=["shared", "static"])
def test_a_library_exports_the_header_and_no_more(prefix, library):
    exported = run("nm", "--extern-only", "--defined-only", *library, cwd=prefix / "lib").decode()
    declared = re.findall(r"\b(rito_\w+)\(", (prefix / "include/ritornello_embed.h").read_text())
    assert sorted(re.findall(r"^\w+ \w (.+)", exported, re.MULTILINE)) == sorted(declared)


def small_denoiser(folder):
    """A GRU with the inputs and outputs of DTLN's first model."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        denoiser (float[1, 1, 257] frame, float[1, 1, 8] state) => (float[1, 1, 257] mask, float[1, 1, 8] next) {
            all, next = GRU<hidden_size = 8>(frame, w, r, , , state)
            logits = MatMul(next, dense)
            mask = Sigmoid(logits)
        }""")
    random = np.random.default_rng(0)
    for name, shape in {"w": (1, 24, 257), "r": (1, 24, 8), "dense": (8, 257)}.items():
        weight = random.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, folder / "denoiser.onnx")
    return folder / "denoiser.onnx"


published = pytest.param(lambda _: DTLN, marks=pytest.mark.skipif(not DTLN.exists(), reason="no DTLN"), id="dtln")


@pytest.mark.parametrize("find_model", [small_denoiser, published])
def test_the_denoiser_agrees_with_onnx_runtime(build, tmp_path, find_model):
    model, program = find_model(tmp_path), build("examples/denoise/denoise.c")
    frames = np.abs(np.random.default_rng(1).standard_normal((200, 1, 1, 257), np.float32))
    masks = np.frombuffer(run(program, model, input=frames.tobytes()), np.float32).reshape(frames.shape)

    reference = onnxruntime.InferenceSession(model)
    frame_port, state_port = reference.get_inputs()
    state = np.zeros(state_port.shape, np.float32)
    for frame, mask in zip(frames, masks, strict=True):
        expected, state = reference.run(None, {frame_port.name: frame, state_port.name: state})
        assert_allclose(mask, expected, rtol=0, atol=1e-4)


def test_the_manual_goes_from_pytorch_to_c(build, tmp_path, monkeypatch, capsys):
    code = dict(re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/c.md").read_text(), re.MULTILINE | re.DOTALL))
    (tmp_path / "cell.py").write_text(code["python"])
    (tmp_path / "main.c").write_text(code["c"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path("cell.py")
    expected = capsys.readouterr().out
    printed = run(build(tmp_path / "main.c"), cwd=tmp_path)
    assert len(expected.split()) == 5
    for numbers in (printed, code["text"]):
        assert_allclose(np.array(numbers.split(), float), np.array(expected.split(), float), rtol=0, atol=1e-5)
