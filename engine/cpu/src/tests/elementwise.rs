use ritornello_core::Result;
use ritornello_ir::kernel::Fault;
use ritornello_ir::{Array, DType, Function, Reduction, Scalar, Value};

use super::{Case, FLOATS};
use crate::InstructionSet;

/// Every pair of some awkward values, as a column and a row.
fn awkward_pairs(case: &Case, dtype: DType) -> Result<[Value<'_>; 2]> {
    let magnitudes = [0.0, 1e-30, 0.3, 0.5, 1.0, 2.5, 7.0, 100.0, 255.0, 3e9, 1e19, f64::INFINITY, f64::NAN];
    let values = magnitudes.into_iter().flat_map(|value| [value, -value]).map(Scalar::Float);
    let count = 2 * magnitudes.len();
    let values = Array::from_scalars(dtype, &[count], values)?;
    let broadcast =
        |shape: [usize; 2]| case.input(values.clone()).reshape(&shape)?.broadcast_to(&[count, count]);
    Ok([broadcast([count, 1])?, broadcast([1, count])?])
}

#[test]
fn every_function_of_every_type_agrees_with_its_definition() -> Result<()> {
    for dtype in DType::ALL {
        let case = Case::default();
        let [a, b] = awkward_pairs(&case, dtype)?;
        let defined =
            Function::ALL.into_iter().filter(|f| f.arity() < 3).chain(DType::ALL.map(Function::Cast));
        let defined =
            defined.filter_map(|function| Value::try_apply(function, &[b, a][..function.arity()]).ok());
        let [row_picks, picks] =
            [1, a.size(1)?].map(|width| case.random(DType::F32, &[26, width], 1.0).lt(0.0));
        case.check(&defined.chain([row_picks.select(a, b), picks.select(a, b)]).collect::<Vec<_>>(), 3.0)?;
    }
    Ok(())
}

#[test]
fn vector_functions_are_within_three_units_in_the_last_place() -> Result<()> {
    let everywhere = (0..=u32::MAX).step_by(200_003).map(f32::from_bits);
    let near_zero = (-10_500..9_000).map(|step| step as f32 / 100.0);
    let arguments: Vec<f32> =
        everywhere.chain(near_zero).chain([-0.0, f32::MAX, 88.72283, 88.72284]).collect();
    let case = Case::default();
    let x = case.input(Array::vector(&arguments));
    use Function::*;
    for function in [Exp, Expm1, Log, Log1p, Erf, Tanh, Sigmoid] {
        for isa in InstructionSet::available() {
            let results = case.load(&[x.apply(function, &[])], isa, 1)?.run()?;
            for (&x, &got) in arguments.iter().zip(results[0].values::<f32>()?) {
                let want = function.evaluate(&[x.into()]).to_f64() as f32;
                let close = got.to_bits().abs_diff(want.to_bits()) <= 3 || (got.is_nan() && want.is_nan());
                let flushed = function == Sigmoid && want.is_subnormal() && got < f32::MIN_POSITIVE;
                assert!(close || flushed, "{isa}: {function:?}({x:e}) is {got:e}, not {want:e}");
            }
        }
    }
    Ok(())
}

#[test]
fn views_of_any_strides_are_read_and_written() -> Result<()> {
    for dtype in [DType::F32, DType::F16, DType::I64, DType::U8] {
        for [a, b, c] in [[1, 1, 1], [2, 3, 5], [2, 37, 41], [1, 2, 1100], [3, 700, 2]] {
            let case = Case::default();
            let input = |shape: &[usize]| case.random(dtype, shape, 9.0);
            let (x, turned) = (input(&[a, b, c]), input(&[c, a, b]).permute(&[1, 2, 0])?);
            let per_row = input(&[b, 1]) * input(&[]) - input(&[a, 1, 1]);
            let outputs = [
                x.flip(2)? * per_row + turned - input(&[c]),
                Value::concat(&[turned, x + x.flip(1)?, per_row.broadcast_to(&[a, b, c])?], 2)?,
                Value::concat(&[(x * x).reshape(&[a, b, c, 1])?, x.full_like(3).reshape(&[a, b, c, 1])?], 3)?,
                case.graph.positions(&[c, b])?.transpose()?.cast(dtype) + input(&[b, 1]),
            ];
            case.check(&outputs, 128.0)?;
        }
    }
    Ok(())
}

#[test]
fn reductions_agree_along_any_axes() -> Result<()> {
    for dtype in [DType::F32, DType::F64, DType::BF16, DType::I32] {
        for shape in [[1, 1, 1], [3, 5, 7], [2, 3, 1030], [2, 70, 33]] {
            let case = Case::default();
            let x = case.random(dtype, &shape, 2.0);
            let mut outputs = Vec::new();
            for axes in [&[0][..], &[1], &[2], &[0, 1], &[0, 2], &[0, 1, 2]] {
                for reduction in [Reduction::Sum, Reduction::Max, Reduction::Min] {
                    outputs.push(x.reduce(reduction, axes)?);
                }
                outputs.push(x.slice(2, 0..1)?.broadcast_to(&shape)?.sum(axes)?);
            }
            outputs.push(x.reduce(Reduction::Product, &[0])?);
            case.check(&outputs, if dtype.is_half() { 1.0 } else { 256.0 })?;
        }
    }
    Ok(())
}

#[test]
fn products_with_a_value_for_each_row_are_added_and_summed() -> Result<()> {
    for [rows, columns] in [[1, 5], [3, 16], [9, 64], [37, 85], [5, 1100]] {
        let case = Case::default();
        let [x, y, z] = [[rows, columns], [1, columns], [rows, columns]]
            .map(|shape| case.random(DType::F32, &shape, 1.0));
        let [s, t] = [(); 2].map(|()| case.random(DType::F32, &[rows, 1], 1.0));
        let sums = [(s * x).sum(&[0])?, (x * y).sum(&[0])?, (x * z).sum(&[1])?, (s * z).sum(&[1])?];
        let products = [s * x + t * y, x * y + z * s, x * s + y * z, x * y + y * z, z + x * s, y - t * z];
        // Each alone, since a product that two of them read would be stored.
        for output in
            [s + x, x * s, s - x, x - s, x / (s + 2), s / (x + 2)].into_iter().chain(sums).chain(products)
        {
            case.check(&[output], 64.0)?;
        }
    }
    Ok(())
}

#[test]
fn a_long_sum_does_not_lose_its_small_terms() -> Result<()> {
    let case = Case::default();
    let terms: Vec<f32> = [1e9, 1e9].into_iter().chain([1.0; 2 * 4096]).collect();
    case.check(&[case.input(Array::new(&[4097, 2], &terms)?).sum(&[0])?], 0.0)
}

#[test]
fn random_numbers_are_the_same_from_any_starting_position() -> Result<()> {
    let case = Case::default();
    let [key, draw] = [-7, 1 << 40].map(|value: i64| case.input(Array::vector(&[value])));
    let uniform = |index| key.apply(Function::Uniform, &[draw, index]);
    let positions = case.graph.positions(&[3, 1101])?;
    let indices = [positions, positions.slice(1, 3..5)?, positions.slice(1, 1..80)?, positions.flip(1)?];
    indices.into_iter().try_for_each(|index| case.check(&[uniform(index)], 0.0))
}

#[test]
fn gathers_and_scatters_pass_over_indices_out_of_range() -> Result<()> {
    for dtype in FLOATS.into_iter().chain([DType::I32, DType::U8]) {
        let case = Case::default();
        let table = case.random(dtype, &[2, 4, 3], 9.0);
        let indices = case.input(Array::vector(&[3, 0, 3, 1, 2]));
        let updates = case.random(dtype, &[2, 5, 3], 9.0);
        case.check(
            &[table.gather(1, indices)?, table.scatter_add(1, indices.cast(DType::I64), updates)?],
            16.0,
        )?;

        let indices = case.input(Array::vector(&[4, -1, 4, i32::MAX, i32::MIN]));
        let results = case
            .load(
                &[table.gather(1, indices)?, table.scatter_add(1, indices, updates)?],
                InstructionSet::best(),
                1,
            )?
            .run()?;
        assert!(results[0].scalars().all(|value| !value.is_true()));
        assert_eq!(results[1], case.inputs()[0]);
    }
    Ok(())
}

#[test]
fn the_first_failed_check_is_reported_once() -> Result<()> {
    let case = Case::default();
    let x = case.input(Array::vector(&(0..3000).map(|index| 1500 - index).collect::<Vec<i64>>()));
    case.graph.require(x.ge(0), x, "{} is negative")?;
    let mut loaded = case.load(&[x + 1], InstructionSet::best(), 1)?;
    loaded.run()?;
    assert_eq!(loaded.executable.take_fault(), Some(Fault { message: 0, culprit: -1 }));
    assert_eq!(loaded.executable.take_fault(), None);
    Ok(())
}

#[test]
fn threads_do_not_change_a_formula() -> Result<()> {
    let case = Case::default();
    let (x, y) = (case.random(DType::F32, &[301, 1], 2.0), case.random(DType::F32, &[701], 2.0));
    assert!(case.check_threads(&[(x * y + y) * x])?.contains("threads: 3"));
    Ok(())
}
