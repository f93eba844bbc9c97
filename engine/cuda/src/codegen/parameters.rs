//! A generated kernel's one parameter: a struct of 64-bit words, declared in C and filled in at each launch.

use ritornello_core::device::Address;
use ritornello_ir::kernel::View;

use super::expression::storage_type;

/// The fields of `struct Parameters`.
///
/// A kernel runs in one of two ways: *packed*, with wide accesses, where alignment allows, and otherwise plain.
/// Pairs of values are indexed by whether it is packed.
#[derive(Default)]
pub struct Parameters {
    declarations: String,
    words: Vec<Word>,
}

enum Word {
    Number([u64; 2]),
    Pointer { view: View, packed_alignment: usize },
    Fault,
}

impl Parameters {
    /// Adds an `i64`.
    pub fn number(&mut self, name: &str, value: usize) {
        self.either(name, [value; 2]);
    }

    /// Adds an `i64` that depends on whether the launch is packed.
    pub fn either(&mut self, name: &str, values: [usize; 2]) {
        self.add(&format!("i64 {name}"), [Word::Number(values.map(|value| value as u64))]);
    }

    /// Adds an array of `Divisor`.
    pub fn divisors(&mut self, name: &str, sizes: &[[usize; 2]]) {
        let words = sizes.iter().flat_map(|sizes| [sizes.map(|size| size as u64), sizes.map(reciprocal)]);
        self.add(&format!("Divisor {name}[{}]", sizes.len()), words.map(Word::Number));
    }

    /// Adds a pointer to a view's first element, which a packed launch accesses `lanes` elements at a time.
    pub fn pointer(&mut self, name: &str, view: &View, lanes: usize) {
        let word =
            Word::Pointer { view: view.clone(), packed_alignment: (lanes * view.dtype.size()).min(16) };
        self.add(&format!("{}* {name}", storage_type(view.dtype)), [word]);
    }

    /// Adds the struct that another namespace declares, whose accesses are never packed.
    pub fn nested(&mut self, namespace: &str, name: &str, inner: Self) {
        let plain = |word| match word {
            Word::Pointer { view, .. } => Word::Pointer { view, packed_alignment: 1 },
            word => word,
        };
        self.member(namespace, name, Self { words: inner.words.into_iter().map(plain).collect(), ..inner });
    }

    /// Adds the struct that another struct declares.
    pub fn member(&mut self, scope: &str, name: &str, inner: Self) {
        self.add(&format!("{scope}::Parameters {name}"), inner.words);
    }

    /// Adds the pointer `fault`.
    pub fn fault(&mut self) {
        self.add("Fault* fault", [Word::Fault]);
    }

    /// The struct in C.
    pub fn declaration(&self) -> String {
        format!("struct Parameters {{\n{}}};\n", self.declarations)
    }

    /// Whether every pointer allows a packed launch.
    pub fn are_aligned(&self, address: impl Fn(&View) -> Address) -> bool {
        self.words.iter().all(|word| match word {
            Word::Pointer { view, packed_alignment } => address(view).is_multiple_of(*packed_alignment),
            _ => true,
        })
    }

    /// The struct's words for one launch.
    pub fn values(
        &self,
        address: impl Fn(&View) -> Address,
        fault: Address,
        packed: bool,
    ) -> impl Iterator<Item = u64> {
        self.words.iter().map(move |word| match word {
            Word::Number(values) => values[usize::from(packed)],
            Word::Pointer { view, .. } => address(view) as u64,
            Word::Fault => fault as u64,
        })
    }

    fn add(&mut self, declaration: &str, words: impl IntoIterator<Item = Word>) {
        self.declarations += &format!("    {declaration};\n");
        self.words.extend(words);
    }
}

/// The multiplier, and above it the shift, that divide a 31-bit number by `size`.
fn reciprocal(size: usize) -> u64 {
    let shift = size.next_power_of_two().ilog2();
    let multiplier = (((1u128 << shift) - size as u128) << 32) / size as u128 + 1;
    u64::from(shift) << 32 | u64::from(multiplier as u32)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reciprocal_divides_exactly() {
        const TOP: u64 = (1 << 31) - 1;
        for size in (1..300).chain([65_535, 65_536, 65_537, 1_000_003, (1 << 30) - 1, 1 << 30]) {
            let word = super::reciprocal(size as usize);
            for number in [0, 1, size - 1, size, TOP / size * size - 1, TOP / size * size, TOP] {
                let high = (number * (word & 0xffff_ffff)) >> 32;
                assert_eq!((high + number) >> (word >> 32), number / size, "{number} / {size}");
            }
        }
    }
}
