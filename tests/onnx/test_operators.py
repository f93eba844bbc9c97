"""The operators around the cells."""

from pathlib import Path

import numpy as np
from harness import Blobs, Case

LOOP = """(int64 limit, float bound, float[2] h) => (float[2] last, float[N, 2] trail) {
    last, trail = Loop<body = step (int64 i, bool go, float[2] before) => (bool again, float[2] after, float[2] row) {
        count = Cast<to = 1>(i)
        after = Add(before, count)
        row = Neg(after)
        %s
    }>(limit, start, h)
}"""
# Each is the right side of `y = ...`, with `x` of shape [2, 4, 7, 6].
FORMULAS = [
    'Conv<group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 3]>(x, filters, "")',
    'Conv<group = 2, strides = [2, 3], auto_pad = "SAME_LOWER">(x, filters)',
    "MaxPool<kernel_shape = [3, 2], strides = [3, 2], pads = [1, 1, 1, 0], ceil_mode = 1>(x)",
    "MaxPool<kernel_shape = [1, 2], strides = [3, 1]>(x)",
    "MaxPool<kernel_shape = [8, 7], strides = [2, 3], ceil_mode = 1>(x)",
    "AveragePool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1>(x)",
    "BatchNormalization(x, channels, channels, channels, channels)",
    'Pad<mode = "reflect">(x, pads, "", axes)',
    'Slice(x, backward, origin, "", backward)',
    'Clip(x, "", half)',
    "ReduceLogSumExp<keepdims = 0>(x, axes)",
    'Einsum<equation = "bcij,dcik->djkb">(x, x)',
    'Einsum<equation = "...j,...k->...jk">(x, x)',
    "CumSum<reverse = 1>(x, two)",
]


class Operators(Case):
    def test_formulas(self) -> None:
        weights = {"filters": self.floats(6, 2, 3, 2), "channels": self.floats(4) + 2, "half": np.float32(0.5)}
        lists = {"pads": [2, -1, 3, 4], "axes": [-1, 2], "backward": [-1, -2], "origin": [-99, 0], "two": 2}
        weights |= {name: np.array(values) for name, values in lists.items()}
        for formula in FORMULAS:
            with self.subTest(formula):
                model = self.model(f"(float[2, 4, 7, 6] x) => (y) {{ y = {formula} }}", **weights)
                self.agrees(model, {"x": self.floats(2, 4, 7, 6)})

    def test_softmax_changes_with_the_opset(self) -> None:
        for opset in (11, 13):
            model = self.model("(float[2, 3, 4] x) => (y) { y = Softmax<axis = 1>(x) }", opset)
            self.agrees(model, {"x": self.floats(2, 3, 4)})

    def test_softmax_of_halves_rounds_as_its_function_body_but_never_overflows(self) -> None:
        model = self.model("(float16[N, K] x) => (y) { squares = Mul(x, x) y = Softmax(squares) }")
        x = (2 * self.floats(40, 6)).astype(np.float16)
        powers = np.exp((x * x - (x * x).max(1, keepdims=True)).astype(np.float32)).astype(np.float16)
        sums = powers.sum(1, np.float32, keepdims=True).astype(np.float16)
        np.testing.assert_array_equal(self.compute(model, {"x": x})["y"], powers / sums)
        np.testing.assert_array_equal(self.compute(model, {"x": np.zeros((1, 2**17), np.float16)})["y"], 2.0**-17)

    def test_logarithms_of_sums_keep_small_terms(self) -> None:
        model = self.model("(float[3, 2] x) => (y, z) { y = LogSoftmax(x) z = ReduceLogSumExp(x, last) }", last=np.array([1]))
        x = np.array([[0, -18], [5, 5], [-np.inf, 0]], np.float32)
        got, sums = self.compute(model, {"x": x}), np.logaddexp.reduce(x.astype(float), 1, keepdims=True)
        np.testing.assert_allclose(got["y"], x - sums, rtol=1e-6)
        np.testing.assert_allclose(got["z"], sums, rtol=1e-6)

    def test_a_power_keeps_the_sign_of_a_large_exponent(self) -> None:
        model = self.model("(float[4] x, int64[4] n) => (y) { y = Pow(x, n) }")
        inputs = {"x": np.array([-1, -1, -1, -2], np.float32), "n": np.array([2**24 + 1, 2**24, -(2**60) - 1, -3])}
        self.agrees(model, inputs, want={"y": np.array([-1, 1, -1, -0.125], np.float32)})

    def test_batch_normalization_of_a_vector(self) -> None:
        model = self.model("(float[4] x) => (y) { y = BatchNormalization(x, a, a, a, a) }", a=self.floats(1) + 2)
        self.agrees(model, {"x": self.floats(4)})

    def test_statistics_have_the_stash_type(self) -> None:
        model = self.model("(double[2, 4] x, double[4] w) => (y, mean, scale) { y, mean, scale = LayerNormalization(x, w) }")
        self.agrees(model, {"x": self.floats(2, 4).astype(float), "w": self.floats(4).astype(float)})

    def test_operands_that_tie_share_the_gradient(self) -> None:
        inputs = {"a": np.array([1, 1, 0], np.float32), "b": np.array([1, 2, 0], np.float32), "c": np.zeros(1, np.float32)}
        shares = {"Max": ([1 / 2, 0, 1 / 3], [1 / 2, 1, 1 / 3], [1 / 3]), "Min": ([0, 0, 1 / 3], [0, 0, 1 / 3], [7 / 3])}
        for kind, gradients in shares.items():
            model = self.model(f"(float[3] a, float[3] b, float[1] c) => (y) {{ y = {kind}(a, b, c) }}")
            self.rito("grad", model, "--loss", "y", "--output", "grad.pb")
            want = {f"{name}_grad": np.array(values, np.float32) for name, values in zip(inputs, gradients, strict=True)}
            self.agrees(self.folder / "grad.pb", inputs, want=want)

    def test_top_k_with_ties(self) -> None:
        model = self.model("(int64[50, 3] x, int64[1] k) => (y, at) { y, at = TopK<axis = 0>(x, k) }")
        for k in (3, 50):
            self.agrees(model, {"x": self.random.integers(9, size=(50, 3)), "k": np.array([k])})

    def test_the_last_update_of_an_element_wins(self) -> None:
        model = self.model("(float[6] x, int64[11] at, float[11] new) => (y) { y = ScatterElements(x, at, new) }")
        self.agrees(model, {"x": self.floats(6), "at": self.random.integers(-2, 3, 11), "new": self.floats(11)})

    def test_loops_of_fixed_length(self) -> None:
        model = self.model(LOOP % "again = Identity(go)", start=np.array(True))
        for limit in (0, 3):
            self.agrees(model, {"limit": np.array(limit), "bound": self.floats(), "h": self.floats(2)})
            self.assertEqual([found["schedule"] for found in self.loops(model)], ["unrolled"])
        self.agrees(model, {"limit": np.array(600), "bound": self.floats(), "h": self.floats(2)})
        self.assertEqual([found["schedule"] for found in self.loops(model)], ["simd"])

    def test_a_loop_whose_state_grows(self) -> None:
        text = """(int64 n, float[K] h) => (y) {
            y = Loop<body = step (int64 i, bool go, float[N] a) => (bool on, float[M] b) {
                on = Identity(go)
                b = Concat<axis = 0>(a, h)
            }>(n, "", h)
        }"""
        self.is_interpreted(self.model(text), {"n": np.array(600), "h": self.floats(1)}, "changes its shape")

    def test_a_loop_that_its_data_ends(self) -> None:
        model = self.model(LOOP % "top = ReduceMax<keepdims = 0>(after) again = Less(top, bound)", start=np.array(True))
        inputs = {"limit": np.array(50), "bound": np.array(20, np.float32), "h": self.floats(2)}
        self.is_interpreted(model, inputs, "depends on data")

    def is_interpreted(self, model: Path, inputs: Blobs, reason: str) -> None:
        self.agrees(model, inputs, fuse="auto")
        [found] = self.loops(model)
        self.assertEqual(found["schedule"], "interpreted")
        self.assertIn(reason, found["detail"])
        self.assertIn(reason, self.rito("run", model, "--input", "in.safetensors", "--fuse", "require", status=1))

    def test_branches_may_reuse_names_and_depend_on_data(self) -> None:
        branch = "%s () => (out) { k = Constant<value_float = %s>() out = Mul(x, k) }"
        text = f"""(float[3] x) => (y) {{
            sum = ReduceSum<keepdims = 0>(x)
            go = Greater(sum, zero)
            y = If<then_branch = {branch % ("yes", 2.0)}, else_branch = {branch % ("no", -3.0)}>(go)
        }}"""
        for shift in (-1, 1):
            self.agrees(self.model(text, zero=np.float32(0)), {"x": self.floats(3) + shift})

    def test_functions_pass_attributes_on(self) -> None:
        text = """(float[3] x) => (y) { a = own.Leak<slope = 0.25>(x) y = own.Leak(a) }
            <domain: "own", opset_import: ["": 18]>
            Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
        x = np.array([-8, 0, 8], np.float32)
        self.agrees(self.model(text), {"x": x}, want={"y": np.array([-1, 0, 8], np.float32)})
