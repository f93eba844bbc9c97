use ritornello_core::Result;
use ritornello_ir::{Array, DType, Reduction};

use super::check;
use crate::testing::{self, Problem};

const FLOATS: [DType; 4] = [DType::F64, DType::F32, DType::F16, DType::BF16];

#[test]
fn sums_run_along_any_axes() -> Result<()> {
    for (dtype, shape) in [
        (DType::F32, [2, 3, 5]),
        (DType::F32, [3, 700, 72]),
        (DType::F32, [2, 3, 20_001]),
        (DType::F16, [2, 1500, 40]),
        (DType::F16, [3, 2100, 3]),
    ] {
        let problem = Problem::default();
        let x = problem.random(dtype, &shape, 1.0) + 0.125;
        check(&problem, &[&[0][..], &[1], &[2], &[0, 2], &[0, 1, 2]].map(|axes| x.sum(axes).unwrap()))?;
    }
    Ok(())
}

#[test]
fn costly_terms_are_summed_along_any_axes() -> Result<()> {
    for shape in [[2, 3, 5], [3, 70, 72], [2, 3, 20_001]] {
        let problem = Problem::default();
        let x = problem.random(DType::F32, &shape, 1.0);
        let sum = |axes: &[usize]| ((x + axes[0] as f64).sin().erf() + axes.len() as f64).sum(axes).unwrap();
        check(&problem, &[&[0][..], &[1], &[2], &[0, 2], &[0, 1, 2]].map(sum))?;
    }
    Ok(())
}

#[test]
fn every_reduction_starts_from_its_identity() -> Result<()> {
    for dtype in [DType::F64, DType::BF16, DType::I32, DType::I64, DType::U8, DType::I8, DType::U32] {
        let problem = Problem::default();
        let x = problem.random(dtype, &[9, 21], 3.0).abs() + 1;
        let outputs = [
            x.reduce(Reduction::Product, &[0])?,
            x.reduce(Reduction::Min, &[1])?,
            (-x).reduce(Reduction::Max, &[0, 1])?,
        ];
        check(&problem, &outputs)?;
    }
    Ok(())
}

#[test]
fn products_take_any_layout_and_a_bias() -> Result<()> {
    for dtype in FLOATS {
        for [m, k, n] in
            [[1, 1, 1], [5, 1, 3], [1, 24, 16], [8, 16, 1], [7, 13, 5], [24, 40, 32], [8, 2048, 8]]
        {
            let problem = Problem::default();
            let random = |shape: &[usize]| problem.random(dtype, shape, 1.0);
            let outputs = [
                random(&[m, k]).matmul(random(&[n, k]).transpose()?)? + random(&[n]),
                random(&[k, m]).transpose()?.matmul(random(&[k, n + 3]).slice(1, 1..n + 1)?)?,
                random(&[m, k]).matmul(random(&[3, k, n]))?,
            ];
            if let Some(cuda) = testing::gpu(None) {
                problem.assert_agrees(&cuda, &outputs)?;
            }
        }
    }
    Ok(())
}

#[test]
fn products_may_be_very_tall_or_very_many() -> Result<()> {
    let Some(cuda) = testing::gpu(None) else { return Ok(()) };
    for dtype in [DType::F32, DType::F16] {
        let problem = Problem::default();
        let random = |shape: &[usize]| problem.random(dtype, shape, 1.0);
        problem.assert_agrees(&cuda, &[random(&[70_000, 2, 2]).matmul(random(&[70_000, 2, 2]))?])?;

        let [row, weights, bias] = [&[1, 8][..], &[8, 8], &[8]].map(random);
        let tall = row.broadcast_to(&[10_000_000, 8])?.matmul(weights)? + bias;
        let [least, most] =
            [Reduction::Min, Reduction::Max].map(|reduction| tall.reduce(reduction, &[0]).unwrap());
        let want = problem.expected(row.matmul(weights)? + bias)?;
        for got in problem.load(&cuda, &[least, most], 0)?.outputs()? {
            let close =
                got.scalars().zip(want.scalars()).all(|(a, b)| (a.to_f64() - b.to_f64()).abs() < 4e-3);
            assert!(close, "{got:?}, not {want:?}");
        }
    }
    Ok(())
}

#[test]
fn gathers_and_scatters_handle_repeated_indices() -> Result<()> {
    let types = [
        (DType::F32, DType::I32),
        (DType::F16, DType::I64),
        (DType::I64, DType::I32),
        (DType::U8, DType::I32),
        (DType::I16, DType::I32),
    ];
    for (dtype, index_type) in types {
        for [outer, rows, inner, picked] in
            [[1, 9, 1, 70], [3, 50, 48, 100], [2, 1, 5, 3], [2, 7, 19, 333], [1, 90, 2, 600]]
        {
            let problem = Problem::default();
            let table = problem.random(dtype, &[outer, rows, inner], 50.0);
            let indices = problem.random(index_type, &[picked], rows as f64 - 0.01).abs();
            let updates = problem.random(dtype, &[outer, picked, inner], 50.0);
            check(&problem, &[table.gather(1, indices)?, table.scatter_add(1, indices, updates)?])?;
        }
    }
    Ok(())
}

#[test]
fn a_half_scatter_keeps_small_updates() -> Result<()> {
    let problem = Problem::default();
    let indices = problem.input(Array::vector(&[0, 1].repeat(4000)));
    let ones = problem.graph.full(DType::F16, &[8000], 1)?;
    check(&problem, &[problem.random(DType::F16, &[2], 1.0).scatter_add(0, indices, ones)?])
}
