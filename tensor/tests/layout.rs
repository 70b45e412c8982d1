use tpuc_tensor::ElementType::{self, *};
use tpuc_tensor::{DeviceLayout, Form, Shape, Tensor};

const PADDING: u32 = 0xdead_beef;

fn layout(element: ElementType, dims: &[usize]) -> DeviceLayout {
    DeviceLayout::of(&Shape::new(element, dims))
}

#[test]
fn figures_follow_from_the_shape() {
    let figures = |element, dims| {
        let layout = layout(element, dims);
        (layout.order, layout.word_rows, layout.lane_tiles, layout.bytes / 512)
    };
    assert_eq!(figures(F32, &[]), (vec![], 1, 1, 1));
    assert_eq!(figures(F32, &[1, 300, 1]), (vec![1], 1, 3, 3));
    assert_eq!(figures(F32, &[9, 129]), (vec![0, 1], 16, 2, 32));
    assert_eq!(figures(Bf16, &[2, 9, 17]), (vec![0, 1, 2], 5, 1, 10));
    assert_eq!(figures(Pred, &[33, 20]), (vec![0, 1], 16, 1, 16));
    assert_eq!(figures(S64, &[3, 5]), (vec![0, 1], 3, 1, 6));
    assert_eq!(figures(F32, &[224, 224, 3]), (vec![0, 2, 1], 3, 2, 224 * 6));
    assert_eq!(figures(F32, &[127, 3]), (vec![0, 1], 128, 1, 128));
    assert_eq!(figures(F32, &[4, 0, 200]).3, 0);
}

#[test]
fn large_vectors_and_narrow_arrays_take_only_their_bytes() {
    let cases =
        [(Bf16, &[1 << 20][..]), (S4, &[1, 1 << 20]), (Pred, &[1 << 33]), (F32, &[4096, 32]), (S8, &[7, 1024, 50])];
    for (element, dims) in cases {
        let elements = dims.iter().product::<usize>() as u64;
        assert_eq!(layout(element, dims).bytes as u64, element.packed_bytes(elements), "{element}{dims:?}");
    }
    assert_eq!(DeviceLayout::in_tiles(&Shape::new(Bf16, [1 << 20])).bytes, 4 << 20);
}

#[test]
fn dense_words_are_where_the_definition_says() {
    for element in [Pred, S4, U8, Bf16, F32, S64] {
        for dims in [&[4097][..], &[5120], &[1, 6000], &[1031, 33], &[5, 211, 17], &[20, 20, 20, 3]] {
            let layout = layout(element, dims);
            assert!(layout.form != Form::Tiles || (dims[dims.len() - 1] > 128 && layout.packing == 1));
            let tensor =
                Tensor::from_bits(layout.shape.clone(), |index| (index as u64).wrapping_mul(0x9e37_79b9_7f4b) >> 7);
            let mut words = vec![PADDING; layout.words()];
            layout.write_words(&tensor, &mut words);
            assert!(words == words_by_definition(&layout, &tensor), "{}", layout.shape);
            assert_eq!(layout.read_words(&words), tensor);
        }
    }
}

/// The words as the layout's definition gives them, one element at a time.
fn words_by_definition(layout: &DeviceLayout, tensor: &Tensor) -> Vec<u32> {
    let (shape, mut words) = (tensor.shape(), vec![PADDING; layout.words()]);
    let width = 32 / layout.packing;
    for index in 0..shape.element_count() {
        let coordinate = |axis: usize| index / shape.strides()[axis] % shape.dims[axis];
        let flat = layout.order.iter().fold(0, |flat, &axis| flat * shape.dims[axis] + coordinate(axis));
        let (column, row, outer) =
            (flat % layout.columns, flat / layout.columns % layout.rows, flat / layout.columns / layout.rows);
        let row = if layout.form == Form::FoldedVector { column / 128 } else { row };
        let word_row = row / layout.packing;
        let word = match layout.form {
            Form::Tiles => {
                ((outer * layout.lane_tiles + column / 128) * layout.word_rows + word_row) * 128 + column % 128
            }
            Form::NarrowRows => (outer * layout.word_rows + word_row) * layout.columns + column,
            Form::FoldedVector => word_row * 128 + column % 128,
        };
        for plane in 0..layout.planes {
            let (word, shift) = (&mut words[plane * layout.plane_words + word], row % layout.packing * width);
            *word &= !(u32::MAX >> (32 - width) << shift);
            *word |= ((tensor.bits_at(index) >> (32 * plane)) as u32) << shift;
        }
    }
    words
}

#[test]
fn tensors_go_to_their_words_and_back_and_leave_padding_alone() {
    let shapes: [&[usize]; 9] =
        [&[], &[0, 5], &[130], &[8, 128], &[37, 257], &[3, 1, 5, 20], &[200, 3], &[2, 130, 5, 3], &[130, 130, 2]];
    for element in [U8, Bf16, F32, U64] {
        for dims in shapes {
            let layout = layout(element, dims);
            let tensor = Tensor::from_bits(layout.shape.clone(), |index| {
                (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 3
            });
            let mut words = vec![PADDING; layout.words()];
            layout.write_words(&tensor, &mut words);
            assert!(words == words_by_definition(&layout, &tensor), "{}", layout.shape);
            assert_eq!(layout.read_words(&words), tensor);
        }
    }
}
