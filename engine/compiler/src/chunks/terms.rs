//! Matrices as sums of outer products, some of which are multiplied by states, element by element.

use ritornello_ir::{DType, Graph, Layout, Value};
use smallvec::SmallVec;

use super::views::Axis;

/// The index of a matrix state: the loop's own, and then those of other loops that it reads.
pub type Base = usize;

/// `scale * outer(key, value) * states` where the gate is true, and zeros elsewhere.
///
/// The scale and the gate are kept apart from the vectors, so that reads by one vector remain one read.
#[derive(Clone)]
pub struct Term<'g> {
    pub states: SmallVec<[Base; 2]>,
    pub scale: Value<'g>,
    pub key: Value<'g>,
    pub value: Value<'g>,
    pub gate: Value<'g>,
}

impl<'g> Term<'g> {
    /// A matrix of ones.
    pub fn one(graph: &'g Graph, rank: usize) -> Self {
        let one = graph.scalar(DType::F32, 1).reshape(&vec![1; rank]).expect("it has one element");
        Self { states: SmallVec::new(), scale: one, key: one, value: one, gate: one.cast(DType::Bool) }
    }

    pub fn of_state(graph: &'g Graph, state: Base, frame: &Layout) -> Self {
        Self { states: [state][..].into(), ..Self::one(graph, frame.shape.len()) }
    }

    /// A matrix that repeats a vector, or a number.
    pub fn of_vector(vector: Value<'g>) -> Self {
        let (one, vector) = (Self::one(vector.graph(), vector.rank()), vector.cast(DType::F32));
        match (Axis::Keys.varies(vector), Axis::Values.varies(vector)) {
            (true, _) => Self { key: vector, ..one },
            (_, true) => Self { value: vector, ..one },
            _ => Self { scale: vector, ..one },
        }
    }

    pub fn times(&self, other: &Self) -> Self {
        Self {
            states: self.states.iter().chain(&other.states).copied().collect(),
            scale: self.scale * other.scale,
            key: self.key * other.key,
            value: self.value * other.value,
            ..self.gated(other.gate)
        }
    }

    pub fn negated(&self) -> Self {
        Self { scale: -self.scale, ..self.clone() }
    }

    /// One over each element, unless the term has a state or a gate.
    pub fn reciprocal(&self) -> Option<Self> {
        let [scale, key, value] = [self.scale, self.key, self.value].map(|factor| 1.0 / factor);
        (self.states.is_empty() && is_always(self.gate)).then(|| Self { scale, key, value, ..self.clone() })
    }

    pub fn gated(&self, gate: Value<'g>) -> Self {
        let adds_nothing = is_always(gate) || gate.id() == self.gate.id();
        let gate = match (adds_nothing, is_always(self.gate)) {
            (true, _) => self.gate,
            (_, true) => gate,
            _ => self.gate & gate,
        };
        Self { gate, ..self.clone() }
    }

    /// Zeros where a mask is false. That may vary along the keys or along the values.
    pub fn selected(&self, mask: Value<'g>) -> Self {
        match (Axis::Keys.varies(mask), Axis::Values.varies(mask)) {
            (true, _) => Self { key: mask.select(self.key, 0), ..self.clone() },
            (_, true) => Self { value: mask.select(self.value, 0), ..self.clone() },
            _ => self.gated(mask),
        }
    }

    /// `vector` with the scale and the gate.
    pub fn weighted(&self, vector: Value<'g>) -> Value<'g> {
        self.gate.select(self.scale * vector, 0)
    }
}

pub fn is_always(gate: Value<'_>) -> bool {
    gate.as_constant().is_some_and(|constant| constant.is_true())
}

/// The terms of the elementwise product of two sums.
pub fn product<'g>(a: &[Term<'g>], b: &[Term<'g>]) -> Vec<Term<'g>> {
    a.iter().flat_map(|a| b.iter().map(|b| a.times(b))).collect()
}
