"""`Loop` in the forms that exporters write."""

from pathlib import Path

import numpy as np
from harness import DEVICE, Blobs, Case

CELL = "row = Gather(x, t) p = MatMul(a, w) s = Add(p, row) b = Tanh(s)"
HEAD = "(float[T, 2, 3] x, float[2, 3] h, float[3, 3] w) => (last, y) { shape = Shape(x) n = Gather(shape, zero)"
APPENDING = f"""{HEAD}
    first = SequenceConstruct(h)
    last, all = Loop(n, yes, h, first) <body = step (int64 t, bool go, float[2, 3] a, seq(float) before)
        => (bool more, float[2, 3] b, seq(float) after) {{
        more = Identity(yes) {CELL} middle = SequenceInsert(before, b) after = SequenceInsert(middle, s)
    }}>
    y = ConcatFromSequence<%s>(all)
}}"""
WRITING = f"""{HEAD}
    last, y = Loop(n, yes, h, x) <body = step (int64 t, bool go, float[2, 3] a, float[T, 2, 3] before)
        => (bool more, float[2, 3] b, float[T, 2, 3] after) {{
        more = Identity(go) {CELL} half = Div(t, two) at = Unsqueeze(half, zeros) %s
        after = ScatterND(before, at, new)
    }}>
}}"""
COUNTING = f"""{HEAD}
    last, end, y = Loop(endless, yes, h, two) <body = step (int64 i, bool go, float[2, 3] a, int64 t)
        => (bool more, float[2, 3] b, int64 next, float[2, 3] c) {{
        {CELL} c = Identity(b) next = Add(t, one) more = Less(next, n)
    }}>
}}"""
NUMBERS = {"zero": 0, "one": 1, "two": 2, "zeros": [0], "yes": True, "endless": 2**63 - 1}


class Loops(Case):
    def loop(self, text: str, steps: int) -> tuple[Path, Blobs]:
        model = self.model(text, **{name: np.array(value) for name, value in NUMBERS.items()})
        return model, {"x": self.floats(steps, 2, 3), "h": self.floats(2, 3), "w": self.floats(3, 3) / 2}

    def is_fused(self, text: str, steps: int = 70) -> None:
        model, inputs = self.loop(text, steps)
        self.agrees(model, inputs)
        [found] = self.loops(model)
        self.assertEqual((found["schedule"], found.get("unfused")), ("simd", None))
        self.check_gradients(model, inputs, ["y", "last"])

    def test_appending_to_a_sequence(self) -> None:
        self.is_fused(APPENDING % "axis = 1, new_axis = 1")
        for steps in (0, 3, 20):
            self.agrees(*self.loop(APPENDING % "axis = -1", steps))

    def test_writing_rows(self) -> None:
        self.is_fused(WRITING % "new = Identity(b)")

    def test_rows_that_are_read_again_are_carried(self) -> None:
        model, inputs = self.loop(WRITING % "old = Gather(before, half) new = Add(old, b)", 20)
        self.agrees(model, inputs)
        self.check_gradients(model, inputs, ["y"])

    def test_a_counter_in_the_condition(self) -> None:
        for steps in (3, 66, 67):
            self.is_fused(COUNTING, steps)

    def test_a_loop_goes_on_after_a_chance_to_interrupt_it(self) -> None:
        text = """(int64 n, float[1] h) => (y) {
            y = Loop(n, "", h) <body = step (int64 i, bool go, float[1] a) => (bool more, float[1] b) {
                more = Identity(go) b = Add(a, h)
            }>
        }"""
        got = self.compute(self.model(text), {"n": np.array(2**22 + 2), "h": np.ones(1, np.float32)}, "--fuse=require")
        self.assertEqual(got["y"], 2**22 + 3)

    def test_a_convolution_keeps_its_kernel_while_the_loop_can_be_unrolled(self) -> None:
        text = """(int64 n, float[1, 2, 5] h) => (y) {
            y = Loop(n, "", h) <body = step (int64 i, bool go, float[1, 2, 5] a) => (bool more, float[1, 2, 5] b) {
                more = Identity(go) c = Conv<pads = [1, 1]>(a, w) b = Add(c, h)
            }>
        }"""
        model = self.model(text, w=self.floats(2, 2, 3) / 8)
        for steps in (20, 1000):
            self.agrees(model, {"n": np.array(steps), "h": self.floats(1, 2, 5)})
            [found] = self.loops(model, DEVICE)
            self.assertEqual(found["schedule"] == "unrolled", steps == 20 and DEVICE == "cpu")

    def test_an_index_out_of_range_is_an_error(self) -> None:
        model, inputs = self.loop(COUNTING.replace("Less(", "LessOrEqual("), 20)
        np.savez(self.folder / "in.npz", **inputs)
        self.assertIn("index 20 is out of range", self.rito("run", model, "--input", "in.npz", status=1))

    def test_other_uses_of_a_sequence_are_refused(self) -> None:
        for nodes, phrase in [
            ("y = SequenceConstruct(x)", "can only be appended to and joined"),
            ("s = SequenceConstruct(x) y = Neg(s)", "can only be appended to and joined"),
            ("s = SequenceEmpty() y = SequenceInsert(s, x, x)", "no position"),
            ("y = ConcatFromSequence<axis = 0>(x)", "not a sequence"),
        ]:
            self.refuses(self.model(f"(float[2] x) => (y) {{ {nodes} }}"), phrase)
