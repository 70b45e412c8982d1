use std::io::{Cursor, Write};
use std::path::PathBuf;

use tpuc_tensor::ElementType::{self, *};
use tpuc_tensor::files::{InputError, Inputs, read_inputs, write_safetensors};
use tpuc_tensor::{Shape, Tensor, random_inputs};

fn parameters(list: &[(&str, ElementType, &[usize])]) -> Vec<(String, Shape)> {
    list.iter().map(|&(name, element, dims)| (name.into(), Shape::new(element, dims))).collect()
}

/// Reads files with these contents, which are named `file0`, `file1` and so on.
fn read(parameters: &[(String, Shape)], files: &[&[u8]]) -> Result<Inputs, InputError> {
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<PathBuf> = (0..files.len()).map(|index| folder.path().join(format!("file{index}"))).collect();
    paths.iter().zip(files).for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    read_inputs(parameters, &paths)
}

fn assert_refused(parameters: &[(String, Shape)], files: &[&[u8]], words: &[&str]) {
    let message = read(parameters, files).unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

fn npy(descr: &str, fortran_order: &str, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &Vec::from_iter(data)].concat()
}

fn f32_npy(shape: &str, values: &[f32]) -> Vec<u8> {
    npy("<f4", "False", shape, values.iter().flat_map(|value| value.to_le_bytes()))
}

fn npz(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn safetensors(tensors: &[Tensor]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_safetensors(&mut bytes, tensors).unwrap();
    bytes
}

fn values(tensor: &Tensor) -> Vec<f64> {
    (0..tensor.shape().element_count()).map(|index| tensor.f64_at(index)).collect()
}

#[test]
fn every_type_survives_safetensors() {
    let mut all: Vec<(String, Shape)> =
        ElementType::ALL.map(|element| (element.to_string(), Shape::new(element, [3, 1]))).into();
    all.extend(parameters(&[("empty", F32, &[2, 0]), ("scalar", S64, &[])]));
    let tensors = random_inputs(&all, 7).unwrap();
    assert_eq!(read(&all, &[&safetensors(&tensors)]).unwrap().tensors, tensors);
    assert_eq!(random_inputs(&all, 7).unwrap(), tensors);
    assert_ne!(random_inputs(&all, 8).unwrap(), tensors);
}

#[test]
fn npy_in_any_order_and_byte_order_gives_the_same_tensor() {
    let (rows, columns) = ([1f32, 2.0, 3.0, 4.0, 5.0, 6.0], [1f32, 4.0, 2.0, 5.0, 3.0, 6.0]);
    let files = [
        f32_npy("(2, 3)", &rows),
        npy(">f4", "False", "(2, 3)", rows.into_iter().flat_map(f32::to_be_bytes)),
        npy("<f4", "True", "(2, 3)", columns.into_iter().flat_map(f32::to_le_bytes)),
        npy(">f4", "True", "(2, 3)", columns.into_iter().flat_map(f32::to_be_bytes)),
    ];
    for file in files {
        let inputs = read(&parameters(&[("x", F32, &[2, 3])]), &[&file]).unwrap();
        assert_eq!((inputs.tensors[0].as_slice(), inputs.notes.len()), (&rows[..], 0));
    }
}

#[test]
fn a_big_endian_complex_number_keeps_its_real_part_first() {
    let parts = [1f32, 2.0, 3.0, 4.0];
    let little = npy("<c8", "False", "(2,)", parts.into_iter().flat_map(f32::to_le_bytes));
    let big = npy(">c8", "False", "(2,)", parts.into_iter().flat_map(f32::to_be_bytes));
    let [little, big] = [little, big].map(|file| read(&parameters(&[("x", C64, &[2])]), &[&file]).unwrap().tensors);
    assert_eq!(big, little);
}

#[test]
fn numpys_default_types_are_converted_with_a_note() {
    // The second lies just above a tie in bf16, which rounding to f32 first would hide.
    let floats = npy("<f8", "False", "(2,)", [0.5, 1.00390625 + 1e-12].into_iter().flat_map(f64::to_le_bytes));
    let integers = npy("<i8", "False", "(2,)", [-1, 200].into_iter().flat_map(i64::to_le_bytes));
    let inputs = read(&parameters(&[("x", Bf16, &[2]), ("n", S32, &[2])]), &[&floats, &integers]).unwrap();
    assert_eq!((values(&inputs.tensors[0]), values(&inputs.tensors[1])), (vec![0.5, 1.0078125], vec![-1.0, 200.0]));
    assert!(inputs.notes[0].contains("from f64[2] to bf16[2] for parameter 0 (`x`)") && inputs.notes.len() == 2);
    assert_refused(&parameters(&[("n", S8, &[2])]), &[&integers], &["s8[2]", "s64[2]"]);
    assert_refused(&parameters(&[("n", U64, &[2])]), &[&floats], &["u64[2]", "f64[2]"]);
}

#[test]
fn bfloat16_and_booleans_come_from_npy() {
    let files = [npy("<V2", "False", "()", [0xc0, 0x3f]), npy("|b1", "False", "(3,)", [0, 1, 255])];
    let inputs = read(&parameters(&[("x", Bf16, &[]), ("p", Pred, &[3])]), &[&files[0], &files[1]]).unwrap();
    assert_eq!((values(&inputs.tensors[0]), inputs.tensors[1].bytes()), (vec![1.5], &[0, 1, 1][..]));
}

#[test]
fn named_arrays_find_their_parameters_and_npy_files_fill_the_rest() {
    let scalars = parameters(&["a.1", "b.1", "c.1", "d.1", "e.1"].map(|name| (name, F32, &[][..])));
    let [a, b, c, d, e] = [0.0, 1.0, 2.0, 3.0, 4.0].map(|value| f32_npy("()", &[value]));
    let inputs = read(&scalars, &[&c, &npz(&[("e", &e), ("arr_0", &a), ("b.1", &b), ("3", &d)])]).unwrap();
    assert_eq!(inputs.tensors.iter().flat_map(values).collect::<Vec<_>>(), [0.0, 1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn a_wrong_set_of_inputs_names_the_parameter_and_the_shapes() {
    let (two, pair) = (parameters(&[("x", F32, &[2]), ("y", F32, &[1, 2])]), f32_npy("(2,)", &[1.0, 2.0]));
    assert_refused(&two, &[&pair], &["no input", "parameter 1 (`y`)", "f32[1,2]"]);
    assert_refused(&two, &[&pair, &pair], &["parameter 1 (`y`) is f32[1,2]", "file1 is f32[2]"]);
    assert_refused(&two, &[&pair, &pair, &pair], &["file2 is f32[2]", "no parameter", "1 (`y`, f32[1,2])"]);
    assert_refused(&two, &[&npz(&[("z", &pair)])], &["\"z\" in", "no parameter"]);
    assert_refused(&two, &[&npz(&[("x", &pair), ("0", &pair)])], &["parameter 0 (`x`) is given twice"]);
}

#[test]
fn damaged_files_are_refused_by_name() {
    let (one, pair) = (parameters(&[("x", F32, &[2])]), f32_npy("(2,)", &[1.0, 2.0]));
    for whole in [safetensors(&random_inputs(&one, 0).unwrap()), npz(&[("x", &pair)]), pair] {
        (0..whole.len()).for_each(|length| assert_refused(&one, &[&whole[..length]], &["file0: "]));
    }
    assert_refused(&one, &[&f32_npy("(9999999999, 9999999999)", &[])], &["too large"]);
    assert_refused(&one, &[&f32_npy(&"(".repeat(5000), &[])], &["not supported"]);
    assert_refused(&one, &[&npy("<c16", "False", "(2,)", [0; 32])], &["dtype <c16"]);
    assert_refused(&one, &[b"1.0, 2.0, 3.0\n"], &["not a safetensors, .npy or .npz file"]);
}

#[test]
fn writing_to_a_tensor_changes_neither_its_clones_nor_its_file() {
    let one = parameters(&[("x", S32, &[2])]);
    let mapped =
        read(&one, &[&safetensors(&[Tensor::from_vec(one[0].1.clone(), vec![1, 2])])]).unwrap().tensors.remove(0);
    let mut first = mapped.clone();
    first.set_bits(0, 5);
    let mut second = first.clone();
    second.set_bits(1, 6);
    assert_eq!([&mapped, &first, &second].map(values), [[1.0, 2.0], [5.0, 2.0], [5.0, 6.0]]);
}

#[test]
fn narrow_types_come_from_raw_bytes_or_from_the_types_that_carry_them() {
    use tpuc_tensor::Float8::{E3M4, E5M2};
    let value = |element, descr, byte: u8| {
        let inputs = read(&parameters(&[("x", element, &[1])]), &[&npy(descr, "False", "(1,)", [byte])]);
        inputs.ok().map(|inputs| inputs.tensors[0].f64_at(0))
    };
    assert_eq!([value(S4, "|V1", 0x0d), value(S4, "|i1", 0xfd), value(S4, "|i1", 8)], [Some(-3.0), Some(-3.0), None]);
    assert_eq!([value(U4, "|u1", 15), value(U4, "|u1", 16), value(U8, "|V1", 1)], [Some(15.0), None, None]);
    assert_eq!([value(F8(E5M2), "<f1", 0x3c), value(F8(E3M4), "|u1", 0x30)], [Some(1.0), Some(1.0)]);
    assert_eq!(value(F8(E5M2), "|u1", 0x3c), None);
}
