//! C expressions for the primitives. Each result can stand as an operand without further brackets.
//!
//! A value has its [`storage_type`] in memory and its [`register_type`] while it is computed with.

use ritornello_ir::{DType, Function, Scalar};

/// The C type of an element in memory. Half types and short signed integers are their bits.
pub const fn storage_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 | DType::BF16 | DType::I16 => "u16",
        DType::Bool | DType::I8 => "u8",
        _ => register_type(dtype),
    }
}

/// The C type that an element is computed as.
pub const fn register_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 | DType::F16 | DType::BF16 => "float",
        DType::F64 => "double",
        _ => dtype.name(),
    }
}

/// Converts from the storage type to the register type.
pub fn load(dtype: DType, stored: &str) -> String {
    match dtype {
        DType::F16 | DType::BF16 => format!("from_{dtype}({stored})"),
        DType::Bool => format!("({stored} != 0)"),
        DType::I8 | DType::I16 => format!("{dtype}({stored})"),
        _ => stored.into(),
    }
}

/// Converts from the register type to the storage type.
pub fn store(dtype: DType, value: &str) -> String {
    match dtype {
        DType::F16 | DType::BF16 => format!("to_{dtype}({value})"),
        DType::Bool | DType::I8 | DType::I16 => format!("{}({value})", storage_type(dtype)),
        _ => value.into(),
    }
}

/// A constant of the register type, to the bit.
pub fn constant(dtype: DType, value: Scalar) -> String {
    let value = value.cast(dtype.computed_as());
    let (float, integer) = (value.to_f64(), value.to_i64());
    match dtype.computed_as() {
        DType::F32 if float.is_finite() => format!("({:?}f)", float as f32),
        DType::F32 => format!("__uint_as_float({:#x}u)", (float as f32).to_bits()),
        DType::F64 if float.is_finite() => format!("({float:?})"),
        DType::F64 => format!("__longlong_as_double({:#x}ull)", float.to_bits()),
        // C reads the minus apart from the digits, which alone are too large.
        DType::I64 if integer == i64::MIN => format!("i64({integer:#x}ull)"),
        _ => format!("{}({integer})", register_type(dtype)),
    }
}

/// Applies a function to operands of the register type. `dtype` is the type of the last operand.
///
/// `approximate` trades the accuracy of `F32` for speed, and is only for results that end in a half type.
pub fn apply(function: Function, dtype: DType, operands: &[impl AsRef<str>], approximate: bool) -> String {
    use Function::*;
    let operands: Vec<&str> = operands.iter().map(AsRef::as_ref).collect();
    let call = |name: &str| format!("{name}({})", operands.join(", "));
    let infix = |symbol: &str| format!("({} {symbol} {})", operands[0], operands[1]);
    let single = dtype.computed_as() == DType::F32;
    let math = |name: &str| call(&format!("{name}{}", if single { "f" } else { "" }));
    let (fast, integer) = (approximate && single, dtype.is_integer());
    match function {
        Neg if integer => call("wrapping_neg"),
        Abs if integer => call("wrapping_abs"),
        Add if integer => call("wrapping_add"),
        Sub if integer => call("wrapping_sub"),
        Mul if integer => call("wrapping_mul"),
        Div if integer => call("quotient"),
        Rem if integer => call("modulus"),
        And if integer => infix("&"),
        Or if integer => infix("|"),
        Exp if fast => call("fast_exp"),
        Sqrt if fast => call("fast_sqrt"),
        Tanh if fast => call("fast_tanh"),
        Sigmoid if fast => call("fast_sigmoid"),
        Div if fast => call("fast_divide"),
        Tanh if single => call("branchless_tanh"),
        Neg => format!("(-{})", operands[0]),
        Abs => math("fabs"),
        Exp => math("exp"),
        Expm1 => math("expm1"),
        Log => math("log"),
        Log1p => math("log1p"),
        Sqrt => math("sqrt"),
        Tanh => math("tanh"),
        Sigmoid => call("sigmoid"),
        Sin => math("sin"),
        Cos => math("cos"),
        Atan => math("atan"),
        Erf => math("erf"),
        Floor => math("floor"),
        Round => math("rint"),
        Not => format!("(!{})", operands[0]),
        Cast(to) => cast(dtype, to, operands[0]),
        Add => infix("+"),
        Sub => infix("-"),
        Mul => infix("*"),
        Div => infix("/"),
        Rem => math("fmod"),
        Pow => math("pow"),
        Max => call("maximum"),
        Min => call("minimum"),
        And => infix("&&"),
        Or => infix("||"),
        Eq => infix("=="),
        Lt => infix("<"),
        Le => infix("<="),
        Select => format!("({} ? {} : {})", operands[0], operands[1], operands[2]),
        Uniform => call("uniform"),
    }
}

fn cast(from: DType, to: DType, value: &str) -> String {
    if to.is_half() {
        load(to, &store(to, &format!("float({value})")))
    } else if from.is_float() && to.is_integer() {
        format!("saturate_{to}({value})")
    } else {
        format!("(({}){value})", register_type(to))
    }
}

/// About how many instructions a function takes. Most multiplications share one with an addition.
pub fn instructions(function: Function, dtype: DType) -> f64 {
    use Function::*;
    let single = match function {
        Neg | Abs | Not => 0.2,
        Add | Sub | Mul => 0.6,
        Max | Min => 3.0,
        Exp | Div | Sqrt => 8.0,
        Sigmoid | Tanh => 12.0,
        Log | Log1p | Expm1 | Erf | Atan | Sin | Cos | Rem => 25.0,
        Pow | Uniform => 70.0,
        _ => 1.0,
    };
    single * if dtype.size() > 4 { 3.0 } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Architecture, testing};

    #[test]
    fn every_function_compiles_in_every_type() {
        if !testing::has_nvrtc() {
            return;
        }
        let mut body = String::new();
        for (function, types, result) in testing::signatures() {
            let dtype = types[types.len() - 1];
            let element = |(index, &dtype)| load(dtype, &format!("(({}*)in)[{index}]", storage_type(dtype)));
            let operands: Vec<_> = types.iter().enumerate().map(element).collect();
            for approximate in [false, true].into_iter().take(1 + usize::from(dtype.is_half())) {
                let value = store(result, &apply(function, dtype, &operands, approximate));
                body += &format!("*(volatile {}*)out = {value};\n", storage_type(result));
            }
        }
        let extremes = [f64::NAN.into(), f64::NEG_INFINITY.into(), 1e-40.into(), Scalar::Int(i64::MIN)];
        for (dtype, value) in DType::ALL.into_iter().flat_map(|dtype| extremes.map(|value| (dtype, value))) {
            body += &format!("*(volatile {}*)out = {};\n", register_type(dtype), constant(dtype, value));
        }
        let source =
            format!("#include \"prelude.cuh\"\n__global__ void all(void* in, void* out) {{\n{body}}}");
        for architecture in [Architecture { major: 7, minor: 5 }, Architecture::SM_80, Architecture::SM_90] {
            testing::assert_compiles(&source, architecture);
        }
    }
}
