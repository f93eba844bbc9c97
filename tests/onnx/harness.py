"""Runs a model through `rito` and through ONNX Runtime.

`RITO_BINARY` names the command to test, and `RITO_DEVICE` the device.
"""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file, save_file

Blobs = dict[str, np.ndarray]

ROOT = Path(__file__).parents[2]
RITO = Path(os.environ.get("RITO_BINARY", ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/rito")).resolve()
DEVICE = os.environ.get("RITO_DEVICE", "cpu")
onnxruntime.set_default_logger_severity(3)


def session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def reference(model: Path, inputs: Blobs) -> Blobs:
    runtime = session(model)
    return dict(zip([output.name for output in runtime.get_outputs()], runtime.run(None, inputs), strict=True))


class Case(unittest.TestCase):
    """A test with a scratch folder and seeded random numbers."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.random = np.random.default_rng(0)

    def floats(self, *shape: int) -> np.ndarray:
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def model(self, text: str, opset: int = 18, **weights: np.ndarray) -> Path:
        """Saves a graph, and any functions after it, from ONNX's text form."""
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> graph {text}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
        onnx.save(model, self.folder / "model.onnx")
        return self.folder / "model.onnx"

    def rito(self, *arguments: str | Path, status: int = 0) -> str:
        done = subprocess.run([RITO, *arguments], cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr if status else done.stdout

    def compute(self, model: Path | str, inputs: Blobs, *options: str, device: str = DEVICE) -> Blobs:
        save_file(inputs, self.folder / "in.safetensors")
        self.rito("run", model, "--input", "in.safetensors", "-o", "out.safetensors", "--device", device, *options)
        return load_file(self.folder / "out.safetensors")

    def loops(self, model: Path, device: str = "cpu") -> list[dict[str, str]]:
        """How each loop runs on the inputs that were last computed with."""
        return json.loads(self.rito("explain", model, "--input=in.safetensors", "--device", device, "--json"))["loops"]

    def assert_close(self, got: Blobs, want: Blobs, tolerance: float = 1e-5) -> None:
        for name, array in want.items():
            np.testing.assert_allclose(got[name], array, rtol=tolerance, atol=tolerance, err_msg=name, strict=True)

    def agrees(self, model: Path, inputs: Blobs, fuse: str = "require", want: Blobs | None = None) -> None:
        """Checks the outputs, compiled and interpreted, against `want` or else ONNX Runtime's."""
        want = want or reference(model, inputs)
        for mode in (fuse, "off"):
            with self.subTest(fuse=mode):
                self.assert_close(self.compute(model, inputs, "--fuse", mode), want)

    def check_gradients(self, model: Path, inputs: Blobs, losses: list[str], fuse: str = "require") -> None:
        """Compares each input's gradient with central differences of ONNX Runtime along a random direction."""
        self.rito("grad", model, "--output", "grad.pb", *[f"--loss={loss}" for loss in losses])
        floats = [name for name, array in inputs.items() if array.dtype == np.float32]
        fetches = [f"--fetch={name}_grad" for name in floats]
        gradients = self.compute("grad.pb", inputs, "--fuse", fuse, *fetches)
        self.assert_close(self.compute("grad.pb", inputs, "--fuse", "off", *fetches), gradients, 1e-4)
        for name in floats:
            nudge = self.floats(*inputs[name].shape) * np.float32(2e-3)
            above, below = (reference(model, inputs | {name: inputs[name] + step}) for step in (nudge, -nudge))
            change = sum((above[loss] - below[loss]).sum() for loss in losses) / 2
            np.testing.assert_allclose((gradients[f"{name}_grad"] * nudge).sum(), change, 2e-2, 1e-5, err_msg=name)

    def refuses(self, model: Path, *phrases: str) -> None:
        message = self.rito("convert", model, "net.pb", status=1)
        for phrase in phrases:
            self.assertIn(phrase, message)
