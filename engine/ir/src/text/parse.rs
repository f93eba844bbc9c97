//! Reading a step. Every node is built through the checked methods of [`Value`], since the text may be anything.

use std::str::FromStr;

use foldhash::HashMap;

use super::{HEADER, by_name};
use crate::graph::{Arguments, Op, Step};
use crate::{
    Array, DType, Function, Graph, Reduction, Result, Scalar, Shape, TensorType, TypeError, Value, ensure,
};

/// The step that a text describes, with `batch` for each `B` in it.
pub fn parse(text: &str, batch: usize) -> Result<Step> {
    parse_as(text, batch, DType::F32)
}

/// As [`parse`], with `float` for each `f32`.
pub fn parse_as(text: &str, batch: usize, float: DType) -> Result<Step> {
    let graph = Graph::default();
    let mut lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
    let header = lines.next().map_or("", |(line, _)| line);
    ensure!(header == HEADER, "expected a step that starts with {HEADER:?}, but got {header:?}");
    let mut parser =
        Parser { graph: &graph, batch, float, values: HashMap::default(), lists: HashMap::default() };
    for (line, number) in lines {
        parser.line(line).map_err(|error| TypeError(format!("line {number} of the step: {error}")))?;
    }
    parser.finish()
}

struct Parser<'g, 't> {
    graph: &'g Graph,
    batch: usize,
    float: DType,
    values: HashMap<&'t str, Value<'g>>,
    /// The inputs of each kind, and the results of each kind.
    lists: HashMap<&'t str, Vec<Value<'g>>>,
}

impl<'g, 't> Parser<'g, 't> {
    fn line(&mut self, line: &'t str) -> Result<()> {
        let (line, origin) = line.split_once(" @ ").unwrap_or((line, ""));
        let (line, message) = line.split_once(" else ").unwrap_or((line, ""));
        self.graph.set_origin(origin.into());
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [kind @ ("outputs" | "next" | "gradients"), ref names @ ..] => {
                let values = self.operands(names)?;
                ensure!(self.lists.insert(kind, values).is_none(), "there are two lists of {kind}");
            }
            ["require", condition, culprit] => {
                let operands = self.operands(&[condition, culprit])?;
                self.graph.require(operands[0], operands[1], message)?;
            }
            [name, ty, "=", op, ref words @ ..] if let Some(name) = name.strip_suffix(':') => {
                let ty = self.ty(ty)?;
                let value = self.node(op, words, &ty)?;
                ensure!(value.ty() == ty, "{op} gives {}, not {ty}", value.ty());
                ensure!(self.values.insert(name, value).is_none(), "{name} is defined twice");
            }
            _ => return Err(TypeError(format!("cannot read {line:?}"))),
        }
        Ok(())
    }

    fn node(&mut self, op: &str, words: &[&'t str], ty: &TensorType) -> Result<Value<'g>> {
        let (names, words) = words.split_at(words.iter().take_while(|word| word.starts_with('%')).count());
        let (graph, operands, shape) = (self.graph, self.operands(names)?, &ty.shape[..]);
        let sizes = || words.iter().map(|word| self.size(word)).collect::<Result<Shape>>();
        match (op, &operands[..], words) {
            ("input", [], &[kind @ ("slice" | "state" | "constant" | "time" | "cotangent")]) => {
                let input = graph.input(self.values.len(), ty.clone());
                self.lists.entry(kind).or_default().push(input);
                Ok(input)
            }
            ("full", [], [value]) => graph.full(ty.dtype, shape, self.scalar(value, ty.dtype)?),
            ("literal", [], _) => {
                let values =
                    words.iter().map(|word| self.scalar(word, ty.dtype)).collect::<Result<Vec<_>>>()?;
                Ok(graph.literal(Array::from_scalars(ty.dtype, shape, values.into_iter())?))
            }
            ("uniform", _, []) => Ok(Value::try_apply(Function::Uniform, &operands)?.cast(self.float)),
            ("iota", [], []) => graph.positions(shape),
            ("cast", [_], []) => Value::try_apply(Function::Cast(ty.dtype), &operands),
            ("reshape", [x], []) => x.reshape(shape),
            ("broadcast", [x], []) => x.broadcast_to(shape),
            ("permute", [x], _) => x.permute(&sizes()?),
            ("slice", [x], [axis, start, step]) => {
                let axis: usize = number(axis)?;
                let count = shape.get(axis).ok_or_else(|| TypeError(format!("{ty} has no axis {axis}")))?;
                x.strided_slice(axis, self.size(start)?, *count, number(step)?)
            }
            ("concat", _, [axis]) => Value::concat(&operands, number::<u8>(axis)?.into()),
            ("matmul", &[lhs, rhs], []) => lhs.matmul(rhs),
            ("gather", &[table, indices], [axis]) => {
                table.gather_or_zero(number::<u8>(axis)?.into(), indices)
            }
            ("scatter_add", &[table, indices, updates], [axis]) => {
                table.scatter_add_or_skip(number::<u8>(axis)?.into(), indices, updates)
            }
            (_, [x], _) if let Some(reduction) = by_name(&Reduction::NAMED, op) => x.reduce(
                reduction,
                &words.iter().map(|word| number::<u8>(word).map(usize::from)).collect::<Result<Shape>>()?,
            ),
            (_, _, []) if let Some(function) = by_name(&Function::NAMED, op) => {
                Value::try_apply(function, &operands)
            }
            _ => Err(TypeError(format!("there is no {op} of {} values and {words:?}", operands.len()))),
        }
    }

    fn operands(&self, names: &[&str]) -> Result<Vec<Value<'g>>> {
        let value =
            |name| self.values.get(name).copied().ok_or_else(|| TypeError(format!("{name} is not defined")));
        names.iter().map(value).collect()
    }

    fn ty(&self, text: &str) -> Result<TensorType> {
        let parts = text.strip_suffix(']').and_then(|text| text.split_once('['));
        let known = |(name, sizes)| Some((DType::ALL.into_iter().find(|dtype| dtype.name() == name)?, sizes));
        let (dtype, sizes): (_, &str) =
            parts.and_then(known).ok_or_else(|| TypeError(format!("{text} is not a type")))?;
        let dtype = if dtype == DType::F32 { self.float } else { dtype };
        TensorType::checked(
            dtype,
            &sizes.split_terminator(',').map(|size| self.size(size)).collect::<Result<Shape>>()?,
        )
    }

    fn size(&self, text: &str) -> Result<usize> {
        usize::try_from(self.integer(text)?).map_err(|_| TypeError(format!("the size {text} is negative")))
    }

    /// A sum of products of integers and `B`.
    fn integer(&self, text: &str) -> Result<i64> {
        let too_large = || TypeError(format!("{text} is too large"));
        let factor = |word| {
            if word == "B" { i64::try_from(self.batch).map_err(|_| too_large()) } else { number(word) }
        };
        text.split('+').try_fold(0_i64, |sum, term| {
            let product = term
                .split('*')
                .try_fold(1_i64, |all, word| all.checked_mul(factor(word)?).ok_or_else(too_large));
            sum.checked_add(product?).ok_or_else(too_large)
        })
    }

    fn scalar(&self, text: &str, dtype: DType) -> Result<Scalar> {
        if dtype.is_float() { number(text).map(Scalar::Float) } else { self.integer(text).map(Scalar::Int) }
    }

    fn finish(mut self) -> Result<Step> {
        let graph = self.graph;
        let gradients = self.lists.remove("gradients");
        let [slices, states, constants, times, cotangents, outputs, next] =
            ["slice", "state", "constant", "time", "cotangent", "outputs", "next"]
                .map(|kind| self.lists.remove(kind).unwrap_or_default());
        ensure!(times.len() <= 1, "a step has one time, but this has {}", times.len());
        let time =
            times.first().copied().unwrap_or_else(|| graph.input(self.values.len(), Step::time_type()));
        let arguments = Arguments { slices, states, constants, time };
        let mut requirements = graph.requirements();
        // A requirement on nothing has become a constant.
        requirements.retain(|value| matches!(value.node().op, Op::Require(_)));
        let step = Step::new(&arguments, &outputs, &next, &requirements)?;
        match gradients {
            Some(gradients) => step.with_vjp(&arguments, &cotangents, &gradients),
            None => Ok(step),
        }
    }
}

fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| TypeError(format!("{text:?} is not a number that fits here")))
}
