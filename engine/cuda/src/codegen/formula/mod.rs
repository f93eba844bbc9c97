//! A formula as the C function `evaluate<N>`, which computes `N` neighbours along one axis.
//!
//! The source depends on which strides are zero and, along that axis, which are one. All else is a parameter.

mod stage;

use ritornello_ir::kernel::{Check, Formula, Instruction, Register, View};
use ritornello_ir::{DType, Function, Layout};

pub use self::stage::StageSource;
use super::expression::{apply, constant, load, register_type, storage_type, store};
use super::{INDEXING, Parameters, THREADS};

/// Elements that share one Philox block.
const RANDOM_BLOCK: usize = 4;

/// The formula's part of a kernel.
pub struct Evaluator {
    /// What the formula needs. The kernel adds its own.
    pub parameters: Parameters,
    /// The elements that a packed launch computes at a time.
    pub lanes: usize,
    /// Whether the strides allow a packed launch.
    pub packable: bool,
    rank: usize,
    axis: usize,
    index_type: &'static str,
    loads: Vec<Load>,
    /// The statements before the loop over lanes, within it, and after it.
    packs: Vec<String>,
    body: Vec<String>,
    stores: Vec<String>,
}

/// What is found before any lane is computed.
struct Load {
    name: String,
    kind: Kind,
    /// The C type of an element, and the address of the first. A position has its value instead.
    element: &'static str,
    first: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Pack,
    Repeated,
    /// Each lane loads for itself.
    Strided,
    Position,
}

impl Evaluator {
    /// Writes the formula with its lanes along `axis`.
    pub fn new(formula: &Formula, stores: &[(Register, View)], axis: usize) -> Self {
        let mut evaluator = Self::empty(formula, stores, axis);
        evaluator.write(formula, stores, &[], |_| false);
        evaluator
    }

    /// The same with one lane.
    pub fn of_elements(formula: &Formula, stores: &[(Register, View)], axis: usize) -> Self {
        let mut evaluator = Self { lanes: 1, ..Self::empty(formula, stores, axis) };
        evaluator.write(formula, stores, &[], |_| false);
        evaluator
    }

    fn empty(formula: &Formula, stores: &[(Register, View)], axis: usize) -> Self {
        let views: Vec<&View> = formula.loads().chain(stores.iter().map(|(_, view)| view)).collect();
        let positions = formula.instructions.iter().filter_map(|(_, instruction)| match instruction {
            Instruction::Position(layout) => Some(layout),
            _ => None,
        });
        // Half the range is left for threads and loops that overshoot the end.
        let is_small = formula.shape.iter().product::<usize>() < 1 << 30
            && views.iter().map(|view| &view.layout).chain(positions).all(|layout| span(layout) < 1 << 31);
        Self {
            parameters: Parameters::default(),
            lanes: lanes(&views, formula.instructions.len(), axis),
            packable: true,
            rank: formula.shape.len(),
            axis,
            index_type: if is_small { "i32" } else { "i64" },
            loads: Vec::new(),
            packs: Vec::new(),
            body: Vec::new(),
            stores: Vec::new(),
        }
    }

    fn write(
        &mut self,
        formula: &Formula,
        stores: &[(Register, View)],
        given: &[Register],
        is_approximate: impl Fn(DType) -> bool,
    ) {
        for (register, (dtype, _)) in formula.instructions.iter().enumerate() {
            let value = match given.iter().position(|&known| known == register) {
                Some(index) => format!("given[{index}][lane]"),
                None => self.instruction(formula, register, is_approximate(*dtype)),
            };
            self.body.push(format!("const {} r{register} = {value};", register_type(*dtype)));
        }
        for (index, (register, view)) in stores.iter().enumerate() {
            self.store(&format!("out{index}"), *register, view);
        }
    }

    /// Makes `evaluate` report the failures of checks.
    pub fn check(&mut self, checks: &[Check]) {
        if !checks.is_empty() {
            self.parameters.fault();
        }
        for (index, Check { holds, culprit, message }) in checks.iter().enumerate() {
            self.parameters.number(&format!("message{index}"), message + 1);
            self.body.push(format!("if (!r{holds}) report(p.fault, p.message{index}, r{culprit});"));
        }
    }

    /// Makes `evaluate` leave each lane's value of a register in its last argument.
    pub fn hand_back(&mut self, register: Register) {
        self.body.push(format!("results[lane] = r{register};"));
    }

    /// The whole source: what the formula's parameters need, the formula, and then `kernel`, which calls it.
    pub fn source(&self, before: &str, kernel: &str) -> String {
        format!("{INDEXING}\n{before}{}\n{kernel}", self.definitions())
    }

    /// The formula with its types and constants.
    pub fn definitions(&self) -> String {
        let Self { index_type, rank, axis, lanes, .. } = self;
        let load = |Load { name, kind, first, .. }: &Load| match kind {
            Kind::Pack => format!("const auto {name} = pack_at<N>({first});"),
            Kind::Repeated => format!("const auto {name} = *({first});"),
            Kind::Strided | Kind::Position => format!("const auto {name} = {first};"),
        };
        let before: Vec<_> = self.loads.iter().map(load).chain(self.packs.clone()).collect();
        format!(
            "typedef {index_type} Index;\n\
             constexpr int THREADS = {THREADS}, RANK = {rank}, AXIS = {axis}, LANES = {lanes};\n\n{}\n\
             template <int N, class T = void>\n\
             INLINE void evaluate(const Parameters& p, const Index* at, T* results = nullptr) {{\n{}\
             #pragma unroll\n    for (int lane = 0; lane < N; ++lane) {{\n{}    }}\n{}}}\n",
            self.parameters.declaration(),
            lines(&before, 4),
            lines(&self.body, 8),
            lines(&self.stores, 4),
        )
    }

    fn instruction(&mut self, formula: &Formula, register: Register, approximate: bool) -> String {
        let (dtype, instruction) = &formula.instructions[register];
        let name = format!("in{register}");
        match instruction {
            Instruction::Constant(value) => constant(*dtype, *value),
            Instruction::Load(view) => load(view.dtype, &self.load(&name, view)),
            Instruction::Position(layout) => {
                self.parameters.number(&name, layout.offset);
                let first = self.first(&name, layout);
                self.loads.push(Load { name: name.clone(), kind: Kind::Position, element: "i64", first });
                format!("{name} + {}", self.lane_offset(&name, layout))
            }
            Instruction::Apply(function, inputs) => {
                if let (Function::Uniform, &[key, draw, index]) = (function, &inputs[..])
                    && let Instruction::Position(layout) = &formula.instructions[index].1
                    && layout.strides[self.axis] == 1
                {
                    self.packable &= layout.offset.is_multiple_of(RANDOM_BLOCK);
                    self.require_rows_of(RANDOM_BLOCK, layout);
                    return format!("uniform_in_pack<N>(r{key}, r{draw}, in{index}, lane)");
                }
                let operands: Vec<_> = inputs.iter().map(|input| format!("r{input}")).collect();
                apply(*function, formula.instructions[inputs[inputs.len() - 1]].0, &operands, approximate)
            }
        }
    }

    /// The stored element of the current lane.
    fn load(&mut self, name: &str, view: &View) -> String {
        let first = self.pointer(name, view);
        let (kind, element) = match view.layout.strides[self.axis] {
            0 => (Kind::Repeated, name.into()),
            1 => (Kind::Pack, format!("{name}.lanes[lane]")),
            _ => (Kind::Strided, format!("{name}[{}]", self.lane_offset(name, &view.layout))),
        };
        self.loads.push(Load { name: name.into(), kind, element: storage_type(view.dtype), first });
        element
    }

    /// Stores come after all loads, so a formula may update memory in place.
    fn store(&mut self, name: &str, register: Register, view: &View) {
        let first = self.pointer(name, view);
        self.packs.push(format!("Pack<{}, N> {name};", storage_type(view.dtype)));
        self.body.push(format!("{name}.lanes[lane] = {};", store(view.dtype, &format!("r{register}"))));
        if view.layout.strides[self.axis] == 1 {
            self.stores.push(format!("pack_at<N>({first}) = {name};"));
        } else {
            let element = format!("({first})[{}]", self.lane_offset(name, &view.layout));
            self.stores.push("#pragma unroll".into());
            self.stores.push(format!("for (int lane = 0; lane < N; ++lane) {element} = {name}.lanes[lane];"));
        }
    }

    /// Declares a view's parameters, and gives the address of the first lane's element.
    fn pointer(&mut self, name: &str, view: &View) -> String {
        let lanes = if view.layout.strides[self.axis] == 1 { self.lanes } else { 1 };
        self.parameters.pointer(name, view, lanes);
        self.require_rows_of(lanes.min(16 / view.dtype.size()), &view.layout);
        self.first(name, &view.layout)
    }

    /// Declares a layout's strides, and adds the first lane's offset to the parameter `name`.
    fn first(&mut self, name: &str, layout: &Layout) -> String {
        let mut terms = Vec::new();
        for (axis, &stride) in layout.strides.iter().enumerate().filter(|&(_, &stride)| stride != 0) {
            terms.push(if axis == self.axis && stride == 1 {
                format!("at[{axis}]")
            } else {
                self.parameters.number(&format!("{name}_stride{axis}"), stride as usize);
                format!("at[{axis}] * Index(p.{name}_stride{axis})")
            });
        }
        // A loop over steps changes the first term alone, so the others are summed before it.
        let Some((first, others)) = terms.split_first() else { return format!("p.{name}") };
        format!("p.{name} + ({}{first})", others.iter().map(|term| format!("{term} + ")).collect::<String>())
    }

    fn lane_offset(&self, name: &str, layout: &Layout) -> String {
        match layout.strides[self.axis] {
            0 => "0".into(),
            1 => "lane".into(),
            _ => format!("lane * Index(p.{name}_stride{})", self.axis),
        }
    }

    /// Allows packing only if all rows start a multiple of `elements` apart.
    fn require_rows_of(&mut self, elements: usize, layout: &Layout) {
        let mut strides = layout.strides.iter().enumerate();
        self.packable &= strides.all(|(axis, stride)| axis == self.axis || stride % elements as isize == 0);
    }
}

fn lines(lines: &[String], indent: usize) -> String {
    lines.iter().map(|line| format!("{:indent$}{line}\n", "")).collect()
}

/// The distance in elements between a layout's first and last in memory.
fn span(layout: &Layout) -> usize {
    layout.axes().map(|(size, stride)| (size - 1) * stride.unsigned_abs()).sum()
}

/// Enough lanes for 16-byte accesses, unless the formula would then spill or be slow to compile.
fn lanes(views: &[&View], instructions: usize, axis: usize) -> usize {
    let sizes = views.iter().filter(|view| view.layout.strides[axis] == 1 && view.dtype != DType::Bool);
    let is_narrow = sizes.map(|view| view.dtype.size()).min().is_none_or(|size| size <= 2);
    match (views.len(), instructions) {
        (0..=12, 0..=100) if is_narrow => 8,
        (0..=40, 0..=300) => 4,
        _ => 1,
    }
}
