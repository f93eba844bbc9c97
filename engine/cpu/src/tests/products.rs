use ritornello_core::Result;
use ritornello_core::device::Device;
use ritornello_ir::{Array, DType, Value};

use super::{Case, FLOATS};
use crate::InstructionSet;

/// A random `[.., rows, columns]` input that lies in memory one way round or the other.
fn matrix<'g>(case: &'g Case, dtype: DType, shape: &[usize], transposed: bool) -> Result<Value<'g>> {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order[shape.len() - 2..].rotate_left(usize::from(transposed));
    let stored: Vec<usize> = order.iter().map(|&axis| shape[axis]).collect();
    Ok(case.random(dtype, &stored, 0.5).permute(&order)?)
}

fn check_product(dtype: DType, [m, k, n]: [usize; 3]) -> Result<()> {
    let case = Case::default();
    let mut outputs = Vec::new();
    for transposed in [false, true] {
        let product =
            matrix(&case, dtype, &[m, k], transposed)?.matmul(matrix(&case, dtype, &[k, n], !transposed)?)?;
        outputs.push(if transposed { product } else { product + case.random(dtype, &[n], 1.0) });
    }
    case.check(&outputs, if dtype.is_half() { 2.0 } else { 64.0 })
}

#[test]
fn every_tile_agrees_with_the_definition() -> Result<()> {
    (1..=7).try_for_each(|rows| {
        [5, 32, 70, 230].into_iter().try_for_each(|n| check_product(DType::F32, [rows, 3, n]))
    })
}

#[test]
fn products_of_every_type_agree_across_blocks() -> Result<()> {
    for dtype in FLOATS {
        for sizes in [[1, 1, 1], [1, 37, 130], [14, 9, 1], [3, 41, 67], [53, 10, 19]] {
            check_product(dtype, sizes)?;
        }
    }
    check_product(DType::F32, [50, 530, 3])?;
    check_product(DType::F32, [400, 3, 17])?;
    check_product(DType::F32, [13, 520, 120])
}

#[test]
fn groups_have_their_own_matrices_or_share_one() -> Result<()> {
    for dtype in [DType::F32, DType::F16] {
        let case = Case::default();
        let (lhs, rhs) = (matrix(&case, dtype, &[3, 4, 5], true)?, matrix(&case, dtype, &[3, 5, 18], false)?);
        case.check(
            &[lhs.matmul(rhs)?, lhs.matmul(rhs.slice(0, 1..2)?)?, lhs.slice(0, 2..3)?.matmul(rhs)?],
            8.0,
        )?;
    }
    Ok(())
}

#[test]
fn packed_weights_last_exactly_as_long_as_their_stamp() -> Result<()> {
    let case = Case::default();
    let weights = case.input(Array::new(&[20, 2], &[1.0f32; 40])?);
    let x = case.input(Array::new(&[8, 2], &[1.0f32; 16])?);
    let mut loaded = case.load(&[x.matmul(weights.transpose()?)?], InstructionSet::best(), 1)?;
    for (weight, stamp, product) in [
        (1.0f32, Some(1), 2.0),
        (2.0, Some(1), 2.0),
        (3.0, Some(2), 6.0),
        (4.0, None, 8.0),
        (5.0, None, 10.0),
    ] {
        loaded.binding(0).stamp = stamp;
        let address = loaded.binding(0).address;
        // SAFETY: the input has this size.
        unsafe { loaded.cpu.upload(Array::vector(&[weight; 40]).bytes(), address)? };
        assert_eq!(loaded.run()?[0].values::<f32>()?, [product; 160]);
    }
    Ok(())
}

#[test]
fn threads_do_not_change_a_product() -> Result<()> {
    for (lhs, rhs, transposed) in [
        ([1, 160, 100], [1, 100, 200], true),
        ([1, 7, 600], [1, 600, 760], false),
        ([3, 110, 100], [3, 100, 100], false),
    ] {
        let case = Case::default();
        let product = matrix(&case, DType::F32, &lhs, transposed)?.matmul(matrix(
            &case,
            DType::F32,
            &rhs,
            transposed,
        )?)?;
        assert!(case.check_threads(&[product])?.contains("threads: 3"));
    }
    Ok(())
}

#[test]
fn products_of_bytes_are_exact() -> Result<()> {
    for [m, k, n] in [[1, 1, 1], [1, 131, 200], [7, 6, 33], [3, 515, 70]] {
        let case = Case::default();
        let lhs = (case.random(DType::F32, &[k, m], 128.0) + 128.0).cast(DType::U8).transpose()?;
        let rhs = case.random(DType::I8, &[k, n], 128.0);
        case.check(&[lhs.cast(DType::F32).matmul(rhs.cast(DType::F32))?], 0.0)?;
    }
    Ok(())
}

#[test]
fn the_largest_bytes_do_not_saturate() -> Result<()> {
    for rows in [1, 2] {
        let case = Case::default();
        let lhs = case.input(Array::new(&[rows, 64], &vec![u8::MAX; rows * 64])?);
        let rhs = case.input(Array::new(&[64, 2], &[i8::MIN, i8::MAX].repeat(64))?);
        case.check(&[lhs.cast(DType::F32).matmul(rhs.cast(DType::F32))?], 0.0)?;
    }
    Ok(())
}
