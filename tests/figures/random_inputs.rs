//! Made-up indices cover their whole range.

use crate::{compiled, module};

/// The least and the greatest element of each parameter, over some seeds.
fn ranges(text: &str) -> Vec<(f64, f64)> {
    let (module, program) = (module(text), compiled(text, "v3"));
    let mut ranges = vec![(f64::INFINITY, f64::NEG_INFINITY); module.parameters().len()];
    for seed in 0..200 {
        let inputs = program.random_inputs(seed).unwrap();
        assert_eq!(inputs, module.random_inputs(seed).unwrap());
        for (range, input) in ranges.iter_mut().zip(inputs) {
            *range = input.values().fold(*range, |(least, most), value| (least.min(value), most.max(value)));
        }
    }
    ranges
}

#[test]
fn ids_positions_and_labels_each_get_their_own_range() {
    let ranges = ranges(
        "ENTRY e { table = f32[300,20] parameter(0)  ids = s32[50] parameter(1)  at = s32[] parameter(2)
           labels = u8[50] parameter(3)  counts = s32[50] parameter(4)
           zero = s32[] constant(0)  zeros = s32[50] broadcast(zero)  size = s32[] constant(300)  sizes = s32[50] broadcast(size)
           is_negative = pred[50] compare(ids, zeros), direction=LT  wrapped = s32[50] add(ids, sizes)
           chosen = s32[50] select(is_negative, wrapped, ids)
           rows = f32[50,20] gather(table, chosen), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
             index_vector_dim=1, slice_sizes={1,20}
           two = s32[] constant(2)  start = s32[] multiply(at, two)
           part = f32[50,4] dynamic-slice(rows, zero, start), dynamic_slice_sizes={50,4}
           wide = s32[50] convert(labels)  spread = s32[50,40] broadcast(wide), dimensions={0}
           classes = s32[50,40] iota(), iota_dimension=1  one_hot = pred[50,40] compare(spread, classes), direction=EQ
           ROOT all = (f32[50,4], pred[50,40], s32[50]) tuple(part, one_hot, counts) }",
    );
    assert_eq!(ranges[1..], [(0.0, 299.0), (0.0, 8.0), (0.0, 39.0), (0.0, 7.0)]);
}

#[test]
fn each_component_of_an_index_vector_has_the_range_of_its_dimension() {
    let ranges = ranges(
        "ENTRY e { x = f32[12,90] parameter(0)  rows = s32[30,1] parameter(1)  columns = s32[30,1] parameter(2)
           values = f32[30] parameter(3)  at = s32[30,2] concatenate(rows, columns), dimensions={1}
           ROOT y = f32[12,90] scatter(x, at, values), update_window_dims={}, inserted_window_dims={0,1},
             scatter_dims_to_operand_dims={0,1}, index_vector_dim=1, to_apply=add }",
    );
    assert_eq!(ranges[1..3], [(0.0, 11.0), (0.0, 89.0)]);
}

#[test]
fn inputs_that_are_no_indices_are_those_of_the_first_release() {
    let module =
        module("ENTRY e { a = s32[6] parameter(0)  b = pred[6] parameter(1)  ROOT c = (s32[6], pred[6]) tuple(a, b) }");
    let inputs = module.random_inputs(0).unwrap();
    assert_eq!(inputs, tpuc::random_inputs(&module.parameters(), 0).unwrap());
    assert_eq!(
        inputs.iter().flat_map(|input| input.values().take(4)).collect::<Vec<_>>(),
        [5.0, 5.0, 3.0, 5.0, 0.0, 0.0, 1.0, 0.0]
    );
}
