//! The bf16 passes of an f32 product: their bits, their errors and their cost.

use tpuc::{EvalOptions, Precision, Shape, Tensor, random_inputs};

use crate::support::{Job, matmul, run};

/// The figures are a real TPU's, from JAX's issue 9973.
#[test]
fn a_product_has_the_bits_of_a_real_tpu() {
    let inputs = [[0.3744, 0.1656, 0.4707, 0.1663], [0.3946, 0.1186, 0.1569, 0.3145]]
        .map(|values| Tensor::from_values(Shape::new("f32", [2, 2]).unwrap(), &values).unwrap());
    for target in ["v3", "v6e"] {
        let (results, _) = run(&matmul("f32", [2; 3]).on(target).compile(), &inputs);
        let found: Vec<f32> = results[0].values().map(|value| value as f32).collect();
        assert_eq!(found, [0.17405128, 0.09669876, 0.21180916, 0.10805416]);
    }
}

#[test]
fn an_inner_product_rounds_no_operand() {
    let x = Tensor::from_values(Shape::new("f32", [1, 2]).unwrap(), &[1.0 + 1.0 / 1024.0, 3.0]).unwrap();
    let y = Tensor::from_values(Shape::new("f32", [2, 1]).unwrap(), &[2.0, 1.0]).unwrap();
    let (results, _) = run(&matmul("f32", [1, 2, 1]).compile(), &[x, y]);
    assert!(results[0].values().eq([5.0 + 1.0 / 512.0]));
}

#[test]
fn a_check_allows_a_ragged_dot_the_error_of_its_passes() {
    for ty in ["f32", "c64"] {
        let job = Job::of(&format!(
            "ENTRY main {{
               x = {ty}[9,300] parameter(0)
               w = {ty}[3,300,20] parameter(1)
               sizes = s32[3] constant({{2, 0, 7}})
               ROOT y = {ty}[9,20] ragged-dot(x, w, sizes), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}},
                 lhs_ragged_dims={{0}}, rhs_group_dims={{0}}
             }}"
        ));
        assert_eq!(job.check().total.useful_flops, 2 * 9 * 300 * 20 * if ty == "c64" { 4 } else { 1 });
    }
}

#[test]
fn more_passes_cost_more_and_err_less() {
    let mut job = matmul("f32", [512; 3]);
    let inputs = random_inputs(&job.module().parameters(), 0).unwrap();
    let exact = job.module().evaluate(&inputs, &EvalOptions::default()).unwrap().remove(0);
    let cases =
        [(Precision::Default, 1, 1e-3..4e-3), (Precision::High, 3, 1e-6..2e-5), (Precision::Highest, 6, 0.0..1e-6)];
    let mut fewer_cycles = 0;
    for (precision, passes, errors) in cases {
        job.options.matmul_precision = precision;
        let (results, report) = run(&job.compile(), &inputs);
        let wrong: f64 = results[0].values().zip(exact.values()).map(|(found, exact)| (found - exact).powi(2)).sum();
        let error = (wrong / exact.values().map(|exact| exact * exact).sum::<f64>()).sqrt();
        assert!(errors.contains(&error), "{precision:?}: {error:e}");
        assert_eq!(report.total.mxu_flops, passes * 2 * 512u64.pow(3));
        assert!(report.total.cycles > std::mem::replace(&mut fewer_cycles, report.total.cycles));
    }
}

#[test]
fn many_precise_products_of_one_shape_cost_no_more_each_than_a_few() {
    // They share the masks that choose an f32's pieces, which must not be stored however many there are.
    let layers = |count: usize| {
        let layer = |at: usize| {
            let next = at + 1;
            format!(
                "w{at} = f32[768,768] parameter({next})
                x{next} = f32[1,768] dot(x{at}, w{at}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}},
                    operand_precision={{highest,highest}}\n"
            )
        };
        let layers: String = (0..count).map(layer).collect();
        Job::of(&format!("ENTRY main {{ x0 = f32[1,768] parameter(0)\n{layers} }}")).on("v5e").cycles()
    };
    let (few, many) = (layers(2), layers(24));
    assert!(many <= 13 * few, "{many} against {few}");
}
