//! Where a kernel gets an operand from.

use ritornello_ir::kernel::{BufferIndex, Instruction, View};
use ritornello_ir::{DType, Layout, Scalar, TensorType};

/// A tensor that a formula can read in one instruction.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    elements: Elements,
    pub dtype: DType,
    pub layout: Layout,
}

/// What a layout picks from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Elements {
    Constant(Scalar),
    Positions,
    Memory(BufferIndex),
}

impl Source {
    pub fn constant(value: Scalar, ty: &TensorType) -> Self {
        let layout = Layout::new(0, ty.shape.iter().map(|&size| (size, 0)));
        Self { elements: Elements::Constant(value), dtype: ty.dtype, layout }
    }

    pub fn positions(shape: &[usize]) -> Self {
        Self { elements: Elements::Positions, dtype: DType::I64, layout: Layout::contiguous(shape) }
    }

    pub fn with(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    /// The elements, if they are in memory.
    pub fn view(&self) -> Option<View> {
        let Elements::Memory(buffer) = self.elements else { return None };
        Some(View { buffer, dtype: self.dtype, layout: self.layout.clone() })
    }

    pub fn instruction(&self) -> Instruction {
        let (dtype, layout) = (self.dtype, self.layout.clone());
        match self.elements {
            Elements::Constant(value) => Instruction::Constant(value),
            Elements::Positions => Instruction::Position(layout),
            Elements::Memory(buffer) => Instruction::Load(View { buffer, dtype, layout }),
        }
    }
}

impl From<View> for Source {
    fn from(view: View) -> Self {
        Self { elements: Elements::Memory(view.buffer), dtype: view.dtype, layout: view.layout }
    }
}
