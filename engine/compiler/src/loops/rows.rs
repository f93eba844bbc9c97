//! Sees each value of the recurrence as a row-major `[batch, width]` matrix whose rows never meet.

use std::collections::BTreeMap;
use std::ops::Range;

use ritornello_ir::graph::{NodeId, Op};
use ritornello_ir::{Function, Layout, Reduction, Shape, Value};

use super::body::Body;
use super::cuts::{MAX_PIECES, too_many_pieces};
use super::{Refusal, Result, transposes};

/// How one row of a value follows from the same row of others.
#[derive(Clone)]
pub enum Form<'g> {
    State,
    /// A function of the value's inputs, column by column.
    Elementwise(Function),
    /// Columns of other values, side by side.
    Runs(Vec<Run<'g>>),
    /// The first input times the second, which is an invariant matrix.
    Product,
    /// All columns of the input, combined into one.
    Reduce(Reduction),
}

impl<'g> Form<'g> {
    /// The values that `value`, which has this form, is made from.
    fn sources(&self, value: Value<'g>) -> Vec<Value<'g>> {
        match self {
            Self::Runs(runs) => runs.iter().map(|run| run.source).collect(),
            _ => value.inputs(),
        }
    }
}

/// Neighbouring columns that are taken from one value.
#[derive(Clone)]
pub struct Run<'g> {
    /// Where the run lies in the value that it is a part of.
    pub columns: Range<usize>,
    pub source: Value<'g>,
    /// The first column taken.
    pub start: usize,
    /// Whether that column is taken again and again, and not those after it.
    pub repeated: bool,
}

impl Run<'_> {
    /// The columns of the source behind some of the run's own.
    pub fn behind(&self, columns: &Range<usize>) -> Range<usize> {
        if self.repeated {
            return self.start..self.start + 1;
        }
        let start = self.start + columns.start - self.columns.start;
        start..start + columns.len()
    }
}

/// The recurrent values that are computed in the cell.
#[derive(Clone)]
pub struct Rows<'g>(pub BTreeMap<NodeId, Form<'g>>);

impl<'g> Rows<'g> {
    /// The states, and the recurrent values that their next values need.
    pub fn of_recurrence(body: &Body<'g>) -> Result<Self> {
        let mut forms = BTreeMap::new();
        let mut pending: Vec<Value<'g>> =
            body.states.iter().flat_map(|(&id, state)| [state.next, body.graph.value(id)]).collect();
        while let Some(value) = pending.pop() {
            if body.is_recurrent(value) && !forms.contains_key(&value.id()) {
                let form = form(body, value)?;
                pending.extend(form.sources(value));
                forms.insert(value.id(), form);
            }
        }
        Ok(Self(forms))
    }

    /// Adds the values that follow from these without a further product or reduction.
    pub fn with_followers(&self, body: &Body<'g>) -> Self {
        let mut forms = self.0.clone();
        for value in body.values().filter(|&value| body.is_recurrent(value)) {
            let known = |input: Value<'g>| !body.is_recurrent(input) || forms.contains_key(&input.id());
            if is_columnwise(value)
                && let Ok(form) = form(body, value)
                && form.sources(value).into_iter().all(known)
            {
                forms.insert(value.id(), form);
            }
        }
        Self(forms)
    }
}

/// Whether each element of `value` needs just one element of each input.
pub fn is_columnwise(value: Value<'_>) -> bool {
    let op = &value.node().op;
    op.is_view() || matches!(op, Op::Apply(_) | Op::Concat(_))
}

/// The form of a value, or why it has none.
pub fn form<'g>(body: &Body<'g>, value: Value<'g>) -> Result<Form<'g>> {
    per_row(body, value, value.count())?;
    let whole = || Layout::contiguous(&value.input(0).shape());
    match value.node().op {
        Op::Variable(_) => Ok(Form::State),
        Op::Apply(function) => Ok(Form::Elementwise(function)),
        Op::Reshape => Ok(side_by_side(body, &value.inputs())),
        Op::Permute(ref order) => view(body, value, &whole().permute(order)).or_else(|refusal| {
            let sunk =
                value.graph().on_behalf_of(value, || transposes::permuted(body, value.input(0), order))?;
            sunk.map(|sunk| side_by_side(body, &[sunk])).ok_or(refusal)
        }),
        Op::Broadcast => view(body, value, &whole().broadcast(&value.shape())),
        Op::Slice { axis, start, step } => {
            view(body, value, &whole().slice(axis, start, value.shape()[axis], step))
        }
        Op::Concat(axis) => concat(body, value, axis),
        Op::MatMul => product(body, value),
        Op::Reduce(reduction) => reduce(body, value, reduction),
        _ => Err(Refusal::of(value, "looks up or scatters values that depend on a state")),
    }
}

fn mixes_rows(value: Value<'_>) -> Refusal {
    Refusal::of(value, "mixes the rows of the batch on the way from one state to the next")
}

/// Each row's share of `count` things.
fn per_row(body: &Body<'_>, value: Value<'_>, count: usize) -> Result<usize> {
    let even = body.batch > 0 && count.is_multiple_of(body.batch);
    if even { Ok(count / body.batch) } else { Err(mixes_rows(value)) }
}

/// Each row's share of `count` things that each need a piece.
fn pieces_per_row(body: &Body<'_>, value: Value<'_>, count: usize) -> Result<usize> {
    let share = per_row(body, value, count)?;
    if share <= MAX_PIECES { Ok(share) } else { Err(too_many_pieces(value)) }
}

/// Lays `(source, start, length, repeated)` runs end to end.
fn runs<'g>(parts: impl Iterator<Item = (Value<'g>, usize, usize, bool)>) -> Form<'g> {
    let mut end = 0;
    let runs = parts.map(|(source, start, length, repeated)| {
        end += length;
        Run { columns: end - length..end, source, start, repeated }
    });
    Form::Runs(runs.collect())
}

fn side_by_side<'g>(body: &Body<'g>, parts: &[Value<'g>]) -> Form<'g> {
    runs(parts.iter().map(|&part| (part, 0, body.width(part), false)))
}

/// The runs of a value whose elements lie at `layout` in its input.
fn view<'g>(body: &Body<'g>, value: Value<'g>, layout: &Layout) -> Result<Form<'g>> {
    let source = value.input(0);
    let source_width = per_row(body, value, source.count())?;
    let by_row = batch_first(&layout.shape, body.batch)
        .and_then(|shape| layout.reshape(&shape))
        .filter(|by_row| body.batch == 1 || by_row.strides[0] == source_width as isize)
        .ok_or_else(|| mixes_rows(value))?;
    let row = Layout::new(by_row.offset, by_row.axes().skip(1));
    // The longest tail of the axes that walks the source one column at a time, or not at all.
    let (length, stride) = (0..row.shape.len())
        .find_map(|axis| {
            let tail = Layout::new(0, row.axes().skip(axis));
            let stride = tail.reshape(&[tail.count()])?.strides[0];
            matches!(stride, 0 | 1).then_some((tail.count(), stride))
        })
        .unwrap_or((1, 1));
    let count = pieces_per_row(body, value, value.count() / length)?;
    Ok(runs((0..count).map(|run| (source, row.position(run * length), length, stride == 0 && length > 1))))
}

/// Regroups the leading axes of `shape` so that the first has size `batch`.
fn batch_first(shape: &[usize], batch: usize) -> Option<Shape> {
    let mut leading = 1;
    let last = shape.iter().position(|size| {
        leading *= size;
        leading % batch == 0
    })?;
    Some([batch, leading / batch].iter().chain(&shape[last + 1..]).copied().collect())
}

fn concat<'g>(body: &Body<'g>, value: Value<'g>, axis: usize) -> Result<Form<'g>> {
    let rounds = pieces_per_row(body, value, value.shape()[..axis].iter().product())?;
    Ok(runs((0..rounds).flat_map(|round| {
        value.inputs().into_iter().map(move |part| {
            let length = body.width(part) / rounds;
            (part, round * length, length, false)
        })
    })))
}

fn product<'g>(body: &Body<'g>, value: Value<'g>) -> Result<Form<'g>> {
    let (lhs, rhs) = (value.input(0), value.input(1));
    // With one row or one column, the transposes around such a product have become reshapes.
    if (body.batch == 1 || value.rank() == 2 && body.is_invariant(lhs) && lhs.size(0)? == 1)
        && let Some(sunk) = value.graph().on_behalf_of(value, || transposes::product(body, value))?
    {
        return Ok(side_by_side(body, &[sunk]));
    }
    if !body.is_invariant(rhs) || value.rank() > 2 {
        let reason = "multiplies by a matrix that is not the same for every step and row";
        return Err(Refusal::of(value, reason));
    }
    match pieces_per_row(body, value, lhs.size(0)?)? {
        1 => Ok(Form::Product),
        vectors => each_part(body, value, lhs, vectors, |vector| vector.matmul(rhs)),
    }
}

/// Rewrites any reduction within rows as reductions of whole rows and elementwise work.
fn reduce<'g>(body: &Body<'g>, value: Value<'g>, reduction: Reduction) -> Result<Form<'g>> {
    let input = value.input(0);
    let (shape, kept) = (input.shape(), value.shape());
    let axes: Shape = (0..shape.len()).filter(|&axis| shape[axis] != kept[axis]).collect();
    let (first, last) = (axes[0], axes[axes.len() - 1]);
    let (outer, inner): (usize, usize) =
        (shape[..first].iter().product(), shape[last + 1..].iter().product());
    let groups = pieces_per_row(body, value, outer)?;
    let size = input.count() / value.count();
    let rewritten = if outer * inner != value.count() {
        value.graph().on_behalf_of(value, || input.reduce(reduction, &[last])?.reduce(reduction, &axes))?
    } else if inner == 1 && groups == 1 {
        return Ok(Form::Reduce(reduction));
    } else if inner == 1 {
        return each_part(body, value, input, groups, |group| group.reduce(reduction, &[1]));
    } else if size <= MAX_PIECES {
        value.graph().on_behalf_of(value, || {
            let layers = input.reshape(&[outer, size, inner])?.split(1, &vec![1; size])?;
            Result::Ok(
                layers[1..]
                    .iter()
                    .fold(layers[0], |total, &layer| total.apply(reduction.function(), &[layer])),
            )
        })?
    } else {
        return Err(too_many_pieces(value));
    };
    Ok(side_by_side(body, &[rewritten]))
}

/// Computes `value` as `work` on each of `count` equal parts of the rows of `input`.
fn each_part<'g>(
    body: &Body<'g>,
    value: Value<'g>,
    input: Value<'g>,
    count: usize,
    work: impl Fn(Value<'g>) -> ritornello_ir::Result<Value<'g>>,
) -> Result<Form<'g>> {
    let width = body.width(input);
    let parts: Vec<Value<'g>> = value.graph().on_behalf_of(value, || {
        input
            .reshape(&[body.batch, width])?
            .split(1, &vec![width / count; count])?
            .into_iter()
            .map(work)
            .collect::<ritornello_ir::Result<_>>()
    })?;
    Ok(side_by_side(body, &parts))
}
