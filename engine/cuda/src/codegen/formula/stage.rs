//! A stage as a C struct, whose loads are apart from the rest so that a kernel can have them ahead.

use ritornello_ir::kernel::chunked::{CHUNK, Stage};

use super::{Evaluator, Kind, Load};
use crate::codegen::expression::store;
use crate::codegen::{Lines, Parameters, block, indented};

/// A stage's part of a kernel.
pub struct StageSource {
    /// The struct. Its results are the stage's, and then the terms of its sums.
    pub text: String,
    pub parameters: Parameters,
    /// Whether the strides allow a packed launch.
    pub packable: bool,
}

impl StageSource {
    /// A packed launch takes `lanes` channels at once. Functions of half types are approximate, and with `approximates` all are.
    pub fn new(name: &str, stage: &Stage, lanes: usize, approximates: bool) -> Self {
        let (formula, stores) = (&stage.map.formula, &stage.map.stores);
        let (axis, width) = (formula.shape.len() - 1, formula.shape[formula.shape.len() - 1]);
        let packable = width.is_multiple_of(lanes);
        let mut evaluator = Evaluator { lanes, packable, ..Evaluator::empty(formula, stores, axis) };
        evaluator.parameters.number("steps", formula.shape[0]);
        evaluator.write(formula, stores, &stage.given, |dtype| approximates || dtype.is_half());
        let results = stage.results.iter().chain(stage.sums.iter().map(|(register, _)| register)).enumerate();
        evaluator
            .body
            .extend(results.map(|(index, register)| format!("results[{index}][lane] = r{register};")));
        let sums = stage.sums.iter().enumerate().map(|(index, (_, view))| {
            format!(
                "*({}) = {};",
                evaluator.pointer(&format!("sum{index}"), view),
                store(view.dtype, &format!("sums[{index}]"))
            )
        });
        let sums = sums.collect();

        let Evaluator { parameters, packable, index_type, loads, packs, body, stores, .. } = evaluator;
        let (given, terms) = (stage.given.len(), stage.sums.len());
        let constants = vec![
            format!("typedef {index_type} Index;"),
            format!(
                "static constexpr int WIDTH = {width}, IS_RAGGED = {}, LANES = {lanes};",
                width % CHUNK != 0
            ),
            format!(
                "static constexpr int GIVEN = {given}, RESULTS = {}, SUMS = {terms};",
                stage.results.len() + terms
            ),
        ];
        let [fields, values, unpacked] =
            [0, 1, 2].map(|part| loads.iter().map(|x| x.parts()[part].clone()).collect());
        let fetched = loads.iter().filter(|load| load.kind != Kind::Position);
        let evaluation =
            [unpacked, packs, block("EACH(lane, N)", body), block("if (stores)", stores)].concat();
        let members = [
            constants,
            parameters.declaration().lines().map(|line| line.trim().into()).collect(),
            ended(block("template <int N> struct Loaded", fields)),
            function("template <int N> static INLINE Loaded<N> load", "", ended(block("return", values))),
            function(
                "static INLINE void prefetch",
                "",
                fetched.map(|x| format!("fetch_to_l2({});", x.first)).collect(),
            ),
            function("static INLINE void store_sums", ", const float* sums", sums),
            function("template <int N> static INLINE void evaluate", EVALUATE, evaluation),
        ];
        Self {
            text: indented(&ended(block(&format!("struct {name}"), members.concat()))),
            parameters,
            packable,
        }
    }
}

const EVALUATE: &str = ", const Loaded<N>& loaded, const float (*given)[N], float (*results)[N], bool stores";

impl Load {
    /// Its field in `Loaded`, the value of that, and the statement that gives it to the lanes.
    fn parts(&self) -> [String; 3] {
        let Self { name, kind, element, first } = self;
        let (ty, value) = match kind {
            Kind::Pack => (format!("Raw<{element}, N>"), format!("Raw<{element}, N>::at({first})")),
            Kind::Repeated => (element.to_string(), format!("*({first})")),
            Kind::Strided => (format!("{element}*"), first.clone()),
            Kind::Position => (element.to_string(), first.clone()),
        };
        let unpacking = if *kind == Kind::Pack { ".unpacked()" } else { "" };
        [
            format!("{ty} {name};"),
            format!("{value},"),
            format!("const auto {name} = loaded.{name}{unpacking};"),
        ]
    }
}

fn function(head: &str, more_arguments: &str, body: Lines) -> Lines {
    block(&format!("{head}(const Parameters& p, const Index* at{more_arguments})"), body)
}

fn ended(mut lines: Lines) -> Lines {
    lines.last_mut().into_iter().for_each(|last| last.push(';'));
    lines
}
