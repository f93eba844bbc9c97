"""Reading, converting and refusing model files."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
from harness import ROOT, Case


class Files(Case):
    def external(self, location: str, offset: int = 0) -> Path:
        """A model in a folder of its own, which outputs four floats from `location`."""
        model = onnx.load(self.model("() => (y) { y = Identity(w) }", w=self.floats(4)))
        weight = model.graph.initializer[0]
        onnx.external_data_helper.set_external_data(weight, location, offset)
        weight.ClearField("raw_data")
        path = self.folder / "inner/model.onnx"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(model.SerializeToString())
        return path

    def test_every_element_type_survives_conversion(self) -> None:
        values = np.array([[1 / 3, 200, 0], [77, 1, 2]])
        weights = {f"a_{kind}": values.astype(kind) for kind in ("f2", "f4", "f8", "u1", "i4", "i8", "bool")}
        weights |= {"large": np.array(2**62 + 1), "infinite": np.array([-np.inf, np.nan], np.float32)}
        model = self.model(f"() => ({', '.join(weights)}) {{ unread = Identity(large) }}", **weights)
        self.rito("convert", model, "net.pbtxt", "--init-output", "init.pbtxt")
        self.assert_close(self.compute("net.pbtxt", {}, "--init", "init.pbtxt"), weights, 0)

    def test_external_weights_are_read(self) -> None:
        model, values = self.external("weights.bin", offset=8), self.floats(6)
        values.tofile(model.parent / "weights.bin")
        self.assert_close(self.compute(model, {}), {"y": values[2:]}, 0)
        self.refuses(self.external("weights.bin", offset=12), "weights.bin", "only 24")
        self.refuses(self.external("missing.bin"), "missing.bin")

    def test_external_weights_stay_inside_the_folder(self) -> None:
        outside = self.folder / "outside.bin"
        self.floats(4).tofile(outside)
        (self.external("link.bin").parent / "link.bin").symlink_to(outside)
        for location in ("../outside.bin", str(outside), "link.bin"):
            self.refuses(self.external(location), "outside the model's folder")

    def test_a_model_and_its_weights_may_be_links_into_one_store(self) -> None:
        model, values = self.external("weights.bin"), self.floats(4)
        values.tofile(model.parent / "blob")
        snapshot = self.folder / "snapshot"
        snapshot.mkdir()
        (snapshot / "model.onnx").symlink_to("../inner/model.onnx")
        (snapshot / "weights.bin").symlink_to("../inner/blob")
        self.assert_close(self.compute(snapshot / "model.onnx", {}), {"y": values}, 0)
        (model.parent / "blob").rename(self.folder / "outside.bin")
        (model.parent / "blob").symlink_to("../outside.bin")
        self.refuses(snapshot / "model.onnx", "outside the model's folder")

    def test_nodes_may_come_in_any_order_but_not_in_a_cycle(self) -> None:
        text = """(bool go, float[2] x) => (y) {
            y = If<then_branch = yes () => (b) { b = Neg(a) a = Add(late, x) }, else_branch = no () => (c) { c = Abs(x) }>(go)
            late = Mul(x, x)
        }"""
        x = np.array([2, 3], np.float32)
        self.agrees(self.model(text), {"go": np.array(True), "x": x}, want={"y": -x * x - x})
        self.refuses(self.model("(float x) => (y) { y = Add(x, z) z = Neg(y) }"), "read before it is defined")

    def test_narrow_integers_wrap_around(self) -> None:
        for name in ("int8", "int16", "uint16", "uint32"):
            with self.subTest(name):
                limits = np.iinfo(name)
                a, b = np.array([limits.min, limits.max, 7], name), np.array([2, limits.max], name)[[0, 1, 0]]
                text = f"({name}[3] a) => ({name}[3] d, {name}[3] q) {{ d = Sub(a, b) p = Mul(a, b) q = Div(p, b) }}"
                self.agrees(self.model(text, b=b), {"a": a}, want={"d": a - b, "q": np.fix(a * b / b).astype(name)})

    def test_a_narrow_input_may_be_fed_wider_if_it_fits(self) -> None:
        model = self.model("(int16[2] x) => (y) { y = Neg(x) }")
        self.agrees(model, {"x": np.array([-300, 7])}, want={"y": np.array([300, -7], np.int16)})
        np.savez(self.folder / "wide.npz", x=[1, 40000])
        self.assertIn("40000 is out of range for i16", self.rito("run", model, "--input", "wide.npz", status=1))

    def test_an_archive_may_hold_other_arrays(self) -> None:
        model, x = self.model("(float[2] x) => (y) { y = Neg(x) }"), self.floats(2)
        np.savez(self.folder / "data.npz", x=x, labels=["cat", "dog"], roots=[1j], notes={"a": 1})
        for argument in ("x=data.npz", "data.npz"):
            self.rito("run", model, "--input", argument, "--output", "y.npy")
            np.testing.assert_array_equal(np.load(self.folder / "y.npy"), -x)
        np.savez(self.folder / "data.npz", x=["cat", "dog"], other=x)
        for argument in ("x=data.npz", "data.npz"):
            self.assertRegex(self.rito("run", model, "--input", argument, status=1), '^error: data.npz: .*"x"')

    def test_all_unsupported_operators_are_listed(self) -> None:
        text = """(bool go, float[2, 2] x) => (y) {
            a = Det(x)
            y = If<then_branch = yes () => (b) { b = own.Magic(a) }, else_branch = no () => (b) { b = FC(a) }>(go)
        }"""
        self.refuses(self.model(text), "Det, FC, own.Magic")

    def test_a_plugin_defines_what_is_not_supported(self) -> None:
        source, include = ROOT / "examples/plugins/snake/snake.c", ROOT / "schemas/include"
        subprocess.run(["cc", "-shared", "-fPIC", "-I", include, source, "-o", self.folder / "snake.so", "-lm"], check=True)
        model, x = self.model("(float[3] x) => (y) { y = Snake<alpha = 2.0>(x) }"), self.floats(3)
        got = self.compute(model, {"x": x}, "--plugin=./snake.so", device="cpu")
        self.assert_close(got, {"y": x + np.sin(2 * x) ** 2 / 2})
        self.rito("grad", model, "--loss=y", "--output=grad.pb", "--plugin=./snake.so")
        self.assertIn("not supported: Snake", self.rito("run", model, "--input=in.safetensors", status=1))

    def test_mistakes_are_located(self) -> None:
        mistakes = {
            "Relu<slope = 2>(x)": "slope",
            "Relu(z)": '"z" is read before',
            'GRU<activations = ["Sigmoid", "Swish"]>(x, x, x)': "Swish",
            'LSTM<direction = "sideways">(x, x, x)': "sideways",
            "RNN<linear_before_reset = 1>(x, x, x)": "linear_before_reset",
            "Cast<to = 8>(x)": "string",
        }
        for formula, phrase in mistakes.items():
            self.refuses(self.model(f"(float[2] x) => (y) {{ y = {formula} }}"), "node 0", phrase)

    def test_a_function_that_calls_itself_is_refused(self) -> None:
        text = (
            '(float x) => (y) { y = own.F(x) } <domain: "own", opset_import: ["own": 1]> F (a) => (b) { b = own.F(a) }'
        )
        self.refuses(self.model(text), "nested")

    def test_a_model_that_is_cut_short_is_refused(self) -> None:
        model = self.model("(float[2] x) => (y) { y = Add(x, w) }", w=self.floats(2))
        whole = model.read_bytes()
        for length in range(1, len(whole) - 20, 7):
            model.write_bytes(whole[:length])
            self.refuses(model, "model.onnx")
