//! Writes the time loop.
//!
//! The loop is rotated: a step's last stage and the next one's first run together, and end in a send. Stores
//! and the loads for the coming step follow each send, when the block would otherwise only wait.

use ritornello_ir::scan::{NodeIndex, Op};
use ritornello_ir::{DType, Function, Reduction};

use super::analysis::{Analysis, Statistic};
use super::text::{Lines, block, each_coord, value};
use super::tiling::Tiling;
use super::traffic::Traffic;
use crate::Schedule;
use crate::codegen::expression::{apply, constant, register_type};

pub struct StepWriter<'a> {
    pub analysis: &'a Analysis<'a>,
    pub tiling: &'a Tiling,
    pub traffic: Traffic<'a>,
}

impl StepWriter<'_> {
    /// The body of the kernel.
    pub fn body(&self) -> Lines {
        let last = self.analysis.exchanges;
        let (prefetchers, prefetches) = self.traffic.prefetchers();
        let mut lines = [self.declarations(), self.traffic.declarations(), prefetchers].concat();
        lines.extend(each_coord(self.traffic.first_loads()));
        if last > 0 {
            let first = [
                self.compute(&[0], self.stage(0, "0")),
                self.send(0, "0"),
                each_coord(self.traffic.of_stage(0)),
            ];
            lines.extend(block("", [vec!["constexpr int t = -1;".into()], first.concat()].concat()));
        }
        lines.extend(self.traffic.advance());
        let mut turn = Lines::new();
        for stage in 1..last {
            let work = self.compute(&[stage], self.stage(stage, "t"));
            let traffic = each_coord(self.traffic.of_stage(stage));
            turn.extend(
                [self.receive(stage - 1), self.combine(stage - 1), work, self.send(stage, "t"), traffic]
                    .concat(),
            );
        }
        turn.extend(self.end_of_step(prefetches));
        lines.extend(block("for (int t = 0; t < steps; ++t)", [turn, self.traffic.advance()].concat()));
        lines.extend(each_coord(self.traffic.finals()));
        lines.push("team.leave(steps);".into());
        lines
    }

    /// The last stage of step `t`, and the first of the next. After the last step, that one goes to waste.
    fn end_of_step(&self, prefetches: Lines) -> Lines {
        let last = self.analysis.exchanges;
        let states = self.analysis.scan.cell.states.iter().enumerate();
        let carry = states.map(|(index, state)| format!("state{index}[slot] = {};", value(state.next)));
        let (work, traffic) =
            ([self.stage(last, "t"), carry.collect()].concat(), self.traffic.of_stage(last));
        if last == 0 {
            return [self.compute(&[0], work), each_coord(traffic), prefetches].concat();
        }
        let work = self.compute(&[last, 0], [work, self.stage(0, "t + 1")].concat());
        let traffic = [traffic, self.traffic.of_stage(0)].concat();
        // Loads return in order, so a grid collects its mail before it prefetches.
        let (early, late) = match self.tiling.choice.schedule {
            Schedule::Grid => (prefetches, Lines::new()),
            _ => (Lines::new(), prefetches),
        };
        let sent = [self.send(0, "t + 1"), each_coord(traffic), late].concat();
        [self.receive(last - 1), early, self.combine(last - 1), work, sent].concat()
    }

    fn declarations(&self) -> Lines {
        let cell = &self.analysis.scan.cell;
        let array = |kind: &str, name: String| format!("{kind} {name}[SLOTS] = {{}};");
        let mut lines = vec!["const int steps = p.steps;".to_owned(), "const Team team(p.mail);".into()];
        lines.extend(["Coord coords[SLOTS];".into(), "EACH_SLOT coords[slot] = Coord(p, slot);".into()]);
        for (index, shape) in self.tiling.matrices.iter().enumerate() {
            lines.push(format!("const Matrix{index} matrix{index}(p.packed + {}, coords);", shape.packed_at));
        }
        for (index, state) in cell.states.iter().enumerate() {
            lines.push(array(register_type(cell.nodes[state.next].dtype), format!("state{index}")));
        }
        for (index, node) in cell.nodes.iter().enumerate() {
            lines.push(array(register_type(node.dtype), format!("v{index}")));
        }
        lines
    }

    /// Runs `work` in the warps that have elements. The others clear its results, or the compiler would keep
    /// a register for each all round the loop.
    fn compute(&self, stages: &[usize], work: Lines) -> Lines {
        let results = stages.iter().flat_map(|&stage| self.nodes_of(stage));
        let cleared =
            results.filter(|&node| !self.is_reduction(node)).map(|node| format!("{} = ", value(node)));
        [each_coord(work), vec![format!("else {}0;", cleared.collect::<String>())]].concat()
    }

    /// A stage's nodes, and its offers to the exchange after it.
    fn stage(&self, stage: usize, round: &str) -> Lines {
        let nodes = self
            .nodes_of(stage)
            .filter_map(|node| Some(format!("{} = {};", value(node), self.formula(node)?)));
        nodes.chain(self.offers(stage, round)).collect()
    }

    fn formula(&self, index: NodeIndex) -> Option<String> {
        let nodes = &self.analysis.scan.cell.nodes;
        Some(match &nodes[index].op {
            Op::Constant(scalar) => constant(nodes[index].dtype, *scalar),
            Op::Load(operand) => self.traffic.loaded(index, *operand),
            Op::State(state) => format!("state{state}[slot]"),
            Op::Apply(function, inputs) => {
                let dtype = nodes[inputs[inputs.len() - 1]].dtype;
                let operands: Lines = inputs.iter().map(|&input| value(input)).collect();
                // These two lose only an ulp of `F32`, which a cell with half products cannot notice.
                let is_close = matches!(function, Function::Div | Function::Sqrt)
                    && self.analysis.matrices.iter().any(|matrix| matrix.dtype.is_half());
                apply(*function, dtype, &operands, dtype.is_half() || is_close)
            }
            Op::Product(_) => self.analysis.matrices.iter().enumerate().find_map(|(number, matrix)| {
                let product = matrix.products.iter().position(|&product| product == index)?;
                Some(format!("matrix{number}.result({product}, slot)"))
            })?,
            // These are read from the inbox as it is received.
            Op::Reduce(..) => return None,
        })
    }

    fn offers(&self, exchange: usize, round: &str) -> Lines {
        let outbox = |section: usize| format!("team.outbox<Section{section}>({round})");
        let or_else = |node, filler: String| {
            format!(
                "coord.exists<{}>() ? {} : {filler}",
                self.tiling.extent(self.analysis, node),
                value(node)
            )
        };
        let mut lines = Lines::new();
        for (index, matrix) in
            self.analysis.matrices.iter().enumerate().filter(|(_, m)| m.exchange == exchange)
        {
            let mut first = 0;
            for &vector in &matrix.vectors {
                let share = self.tiling.choice.share(self.analysis.width(vector));
                let offered = or_else(vector, "0.0f".into());
                let offer = format!("matrix{index}.offer({}, {first}, slot, {offered});", outbox(index));
                lines.push(format!("if (coord.taken && coord.unit < {share}) {offer}"));
                first += share;
            }
        }
        for (row, &(section, word)) in self.analysis.reductions.iter().zip(&self.tiling.partials) {
            if row.exchange == exchange {
                let place = format!("{}, coord, {word}", outbox(section));
                lines.push(match &row.statistic {
                    &Statistic::Plain(reduction, input) => {
                        let offered = or_else(input, identity(reduction));
                        format!("offer_partial({place}, {offered}, {});", combiner(reduction))
                    }
                    Statistic::Variance(vectors) => {
                        let values: Lines = vectors.iter().map(|&vector| value(vector)).collect();
                        format!("{}::offer({place}, {{{}}});", self.variance(vectors), values.join(", "))
                    }
                });
            }
        }
        lines
    }

    fn send(&self, exchange: usize, round: &str) -> Lines {
        vec![format!("team.send<{}>({exchange}, {round});", self.sections(exchange))]
    }

    fn receive(&self, exchange: usize) -> Lines {
        vec![format!("team.receive<{}>({exchange}, t);", self.sections(exchange))]
    }

    /// The products and the reductions of what has been received.
    fn combine(&self, exchange: usize) -> Lines {
        let inbox = |section: usize| format!("team.inbox<Section{section}>(t)");
        let mut lines = Lines::new();
        for (index, _) in self.analysis.matrices.iter().enumerate().filter(|(_, m)| m.exchange == exchange) {
            lines.push(format!("matrix{index}.multiply<Section{index}>(team, t);"));
        }
        let (mut totals, mut cleared) = (Lines::new(), String::new());
        for (row, &(section, word)) in self.analysis.reductions.iter().zip(&self.tiling.partials) {
            if row.exchange == exchange {
                let results: String = row.results.iter().map(|&node| format!("{} = ", value(node))).collect();
                let place = format!("{}, coord, {word}", inbox(section));
                let total = match &row.statistic {
                    &Statistic::Plain(reduction, _) => {
                        format!("total({place}, {}, {})", identity(reduction), combiner(reduction))
                    }
                    Statistic::Variance(vectors) => format!("{}::total({place})", self.variance(vectors)),
                };
                totals.push(format!("{results}{total};"));
                cleared += &results;
            }
        }
        // With no branch between them, their shuffles overlap.
        if !totals.is_empty() {
            lines.extend(each_coord(totals));
            lines.push(format!("else {cleared}0;"));
        }
        // Products pass through shared memory. Otherwise only a lone exchange lacks a barrier before its inbox's reuse.
        if self.analysis.exchanges == 1
            || self.analysis.matrices.iter().any(|matrix| matrix.exchange == exchange)
        {
            lines.push("__syncthreads();".into());
        }
        lines
    }

    fn variance(&self, vectors: &[NodeIndex]) -> String {
        format!("Variance<{}, {}>", self.tiling.extent(self.analysis, vectors[0]), vectors.len())
    }

    fn sections(&self, exchange: usize) -> String {
        let sections =
            self.tiling.sections.iter().enumerate().filter(|(_, section)| section.exchange == exchange);
        sections.map(|(index, _)| format!("Section{index}")).collect::<Lines>().join(", ")
    }

    fn nodes_of(&self, stage: usize) -> impl Iterator<Item = NodeIndex> {
        (0..self.analysis.stages.len()).filter(move |&node| self.analysis.stages[node] == stage)
    }

    fn is_reduction(&self, node: NodeIndex) -> bool {
        matches!(self.analysis.scan.cell.nodes[node].op, Op::Reduce(..))
    }
}

fn identity(reduction: Reduction) -> String {
    constant(DType::F32, reduction.identity(DType::F32))
}

fn combiner(reduction: Reduction) -> String {
    format!(
        "[](float a, float b) {{ return {}; }}",
        apply(reduction.function(), DType::F32, &["a", "b"], false)
    )
}
