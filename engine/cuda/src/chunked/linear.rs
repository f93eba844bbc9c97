//! Finds whether a stage's results are affine in what it is given.

use ritornello_ir::kernel::chunked::Stage;
use ritornello_ir::kernel::{Instruction, Register};
use ritornello_ir::{DType, Function};

/// How a register depends on the given ones.
#[derive(Clone, Copy, PartialEq)]
enum Dependence {
    None,
    /// It is that register, which is linear in them, plus something that does not depend on them.
    Affine(Register),
    Other,
}

/// The stage with further results: the linear part of each. `None` if one is not affine.
pub fn with_linear_parts(stage: &Stage) -> Option<Stage> {
    let (mut extended, mut found) = (stage.clone(), Vec::<Dependence>::new());
    let mut push = |instruction| {
        extended.map.formula.instructions.push((DType::F32, instruction));
        extended.map.formula.instructions.len() - 1
    };
    let zero = push(Instruction::Constant(0.0.into()));
    let linear = |dependence| if let Dependence::Affine(part) = dependence { part } else { zero };
    for (register, (_, instruction)) in stage.map.formula.instructions.iter().enumerate() {
        let Instruction::Apply(function, inputs) = instruction else {
            found.push(if stage.given.contains(&register) {
                Dependence::Affine(register)
            } else {
                Dependence::None
            });
            continue;
        };
        let is_fixed = |index: usize| found[inputs[index]] == Dependence::None;
        let mut operands = inputs.clone();
        let varying = match function {
            _ if (0..inputs.len()).all(is_fixed) => 0..0,
            Function::Add | Function::Sub | Function::Neg | Function::Cast(DType::F32) => 0..inputs.len(),
            Function::Mul | Function::Div if is_fixed(1) => 0..1,
            Function::Mul | Function::Select if is_fixed(0) => 1..inputs.len(),
            _ => {
                found.push(Dependence::Other);
                continue;
            }
        };
        operands[varying.clone()].iter_mut().for_each(|operand| *operand = linear(found[*operand]));
        let has_other = inputs.iter().any(|&input| found[input] == Dependence::Other);
        found.push(match (varying.is_empty(), has_other) {
            (true, _) => Dependence::None,
            (_, true) => Dependence::Other,
            _ => Dependence::Affine(push(Instruction::Apply(*function, operands))),
        });
    }
    for &result in &stage.results {
        extended.results.push((found[result] != Dependence::Other).then(|| linear(found[result]))?);
    }
    Some(extended)
}

/// Whether any of some registers is computed from an instruction that passes a test.
pub fn depends_on(
    stage: &Stage,
    registers: &[Register],
    test: impl Fn(Register, &Instruction) -> bool,
) -> bool {
    let mut found = Vec::new();
    for (register, (_, instruction)) in stage.map.formula.instructions.iter().enumerate() {
        let inherits =
            matches!(instruction, Instruction::Apply(_, inputs) if inputs.iter().any(|&x| found[x]));
        found.push(inherits || test(register, instruction));
    }
    registers.iter().any(|&register| found[register])
}
