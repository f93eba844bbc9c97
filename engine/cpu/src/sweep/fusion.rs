//! Finding a node and some of its inputs that one routine computes.
//!
//! Which multiplications are fused into additions does not depend on the rows of a tile, since threads divide those.

use foldhash::HashMap;
use ritornello_ir::Function::{Add, Lt, Mul, Select, Sub};
use ritornello_ir::{DType, Function, Reduction};
use smallvec::SmallVec;

use super::recipe::{Recipe, Source, Tile};
use crate::InstructionSet;
use crate::routine::{Routine, arithmetic, broadcast, dot};

/// One routine that does the work of a node, and of inputs that nothing else reads.
pub struct Fusion {
    pub routine: Routine,
    pub absorbed: SmallVec<[usize; 2]>,
    pub inputs: SmallVec<[usize; 4]>,
    /// How many of the inputs, from the first, are read as one column rather than broadcast over all.
    pub scalars: usize,
}

impl Fusion {
    pub fn of(routine: Routine, scalars: &[usize], others: &[usize], absorbed: &[usize]) -> Self {
        let inputs = scalars.iter().chain(others).copied().collect();
        Self { routine, absorbed: absorbed.into(), inputs, scalars: scalars.len() }
    }
}

/// Starts from the results.
pub fn fusions(isa: InstructionSet, recipe: &Recipe, uses: &[usize]) -> HashMap<usize, Fusion> {
    let matcher = Matcher { isa, recipe, uses, extents: recipe.extents() };
    let (mut fusions, mut taken) = (HashMap::default(), vec![false; uses.len()]);
    for (index, node) in recipe.nodes.iter().enumerate().rev() {
        if uses[index] > 0
            && !taken[index]
            && node.dtype.computed_as() == DType::F32
            && let Some(fusion) = matcher.fusion(&node.source)
        {
            fusion.absorbed.iter().for_each(|&inner| taken[inner] = true);
            fusions.insert(index, fusion);
        }
    }
    fusions
}

struct Matcher<'a> {
    isa: InstructionSet,
    recipe: &'a Recipe,
    uses: &'a [usize],
    extents: Vec<Tile>,
}

/// The factors of a multiplication, of which at most the first is a scalar.
struct Product {
    factors: [usize; 2],
    has_scalar: bool,
}

impl Product {
    /// The scalar, if any, and the other factors.
    fn split(&self) -> (&[usize], &[usize]) {
        self.factors.split_at(usize::from(self.has_scalar))
    }
}

impl Matcher<'_> {
    fn fusion(&self, source: &Source) -> Option<Fusion> {
        match *source {
            Source::Apply(function, ref inputs) => (self.sum_of_products(function, inputs))
                .or_else(|| inputs.iter().find_map(|&inner| self.pair(function, inputs, inner)))
                .or_else(|| self.with_scalar(function, inputs)),
            Source::Reduce { reduction: Reduction::Sum, input, .. } => {
                let mut factors = self.product(input)?.factors;
                factors.sort_by_key(|&factor| self.extents[factor].rows);
                Some(Fusion::of(
                    dot::rows(self.isa, self.extents[factors[0]].rows == 1),
                    &[],
                    &factors,
                    &[input],
                ))
            }
            Source::ReduceRows(Reduction::Sum, input) => {
                let product = self.product(input)?;
                let (scalar, others) = product.split();
                Some(Fusion::of(dot::columns(self.isa, product.has_scalar), scalar, others, &[input]))
            }
            _ => None,
        }
    }

    fn sum_of_products(&self, function: Function, inputs: &[usize]) -> Option<Fusion> {
        let (Add | Sub, &[a, b]) = (function, inputs) else { return None };
        let scaled = |routine, product: Product, inner, other| {
            let [scalar, row] = product.factors;
            product.has_scalar.then(|| Fusion::of(routine, &[scalar], &[row, other], &[inner]))
        };
        match (function, self.product(a), self.product(b)) {
            (Add, Some(first), Some(second)) => {
                let routine = broadcast::two_products(self.isa, [first.has_scalar, second.has_scalar]);
                let (first, second) = (first.split(), second.split());
                let [scalars, others] = [[first.0, second.0].concat(), [first.1, second.1].concat()];
                Some(Fusion::of(routine, &scalars, &others, &[a, b]))
            }
            (Add, Some(product), None) => scaled(broadcast::scale_and_add(self.isa), product, a, b),
            (Add, None, Some(product)) => scaled(broadcast::scale_and_add(self.isa), product, b, a),
            (Sub, _, Some(product)) => scaled(broadcast::scale_and_subtract(self.isa), product, b, a),
            _ => None,
        }
    }

    fn pair(&self, outer: Function, inputs: &[usize], inner: usize) -> Option<Fusion> {
        let (function, innermost) = self.absorbable(inner)?;
        if let (Select, Lt, &[a, b], &[condition, then, otherwise]) = (outer, function, innermost, inputs) {
            let routine = arithmetic::pick_if_less(self.isa, then == a);
            let fits = inner == condition && [a, b].contains(&then);
            return fits.then(|| Fusion::of(routine, &[], &[a, b, otherwise], &[inner]));
        }
        // Work on scalars is best done before it is broadcast, unless that would round a product.
        let is_broadcast = self.is_scalar(inner) && inputs.iter().any(|&input| self.is_row(input));
        let routine = arithmetic::fused(self.isa, outer, function)
            .filter(|_| !is_broadcast || (outer, function) == (Add, Mul))?;
        // Every outer function of two operands that fuses is commutative.
        let others = inputs.iter().filter(|&&other| other != inner);
        Some(Fusion::of(routine, &[], &Vec::from_iter(innermost.iter().chain(others).copied()), &[inner]))
    }

    fn with_scalar(&self, function: Function, inputs: &[usize]) -> Option<Fusion> {
        let &[a, b] = inputs else { return None };
        let [scalar, row] = self.scalar_and_row(a, b)?;
        Some(Fusion::of(broadcast::function(self.isa, function, scalar == a)?, &[scalar], &[row], &[]))
    }

    /// A multiplication of rows that nothing else reads.
    fn product(&self, node: usize) -> Option<Product> {
        let (Mul, &[a, b]) = self.absorbable(node).filter(|_| self.is_row(node))? else { return None };
        let scaled = self.scalar_and_row(a, b);
        Some(Product { factors: scaled.unwrap_or([a, b]), has_scalar: scaled.is_some() })
    }

    fn absorbable(&self, node: usize) -> Option<(Function, &[usize])> {
        let Source::Apply(function, inputs) = &self.recipe.nodes[node].source else { return None };
        (self.uses[node] == 1).then_some((*function, inputs))
    }

    fn scalar_and_row(&self, a: usize, b: usize) -> Option<[usize; 2]> {
        [[a, b], [b, a]].into_iter().find(|&[scalar, row]| self.is_scalar(scalar) && self.is_row(row))
    }

    /// A constant is none, since it is broadcast only once.
    fn is_scalar(&self, node: usize) -> bool {
        !self.is_row(node) && !matches!(self.recipe.nodes[node].source, Source::Constant(_))
    }

    fn is_row(&self, node: usize) -> bool {
        self.extents[node].columns > 1
    }
}
