use std::sync::Arc;

use cranelift_entity::EntityRef;
use tpuc_frontend::ir::{BinaryOp, CompareDirection, UnaryOp};
use tpuc_tensor::ElementType::{self, *};

use crate::graph::formula::{Formula, Prim, Reducer, Term};
use crate::graph::map::{Affine, Map};
use crate::graph::{Graph, Head, LoopId, Node, Op, Placement, Port, SourceId, Start, Value};

type Shape<'a> = (ElementType, &'a [usize]);

const ADD: Prim = Prim::Binary(BinaryOp::Add);
const PORT: Port = Port { index: 0, plane: 0 };
const MATRIX: Shape = (F32, &[4, 8]);
const ROW: Shape = (F32, &[8]);
const INDEX: Shape = (S32, &[]);
const FLAG: Shape = (Pred, &[]);

fn push(graph: &mut Graph, op: Op, (ty, dims): Shape, inputs: &[Value]) -> Value {
    graph.nodes.push(Node { head: Head::new(op, ty, dims), inputs: inputs.into(), source: SourceId::default() })
}

/// One operation on splats of these shapes.
fn applied(op: Op, result: Shape, operands: &[Shape]) -> Graph {
    let mut graph = Graph::default();
    let inputs: Vec<Value> = operands.iter().map(|&shape| push(&mut graph, Op::Splat(0), shape, &[])).collect();
    push(&mut graph, op, result, &inputs);
    graph
}

fn check(op: Op, result: Shape, operands: &[Shape]) -> Result<(), String> {
    applied(op, result, operands).verify()
}

#[track_caller]
fn fails(verdict: Result<(), String>, expected: &str) {
    let message = verdict.expect_err("an invariant is broken");
    assert!(message.contains(expected), "`{message}` does not say `{expected}`");
}

#[test]
fn a_message_names_the_node_and_the_invariant() {
    let verdict = check(Op::Elementwise(ADD), (S32, &[8]), &[ROW, ROW]);
    assert_eq!(verdict.unwrap_err(), "%2 = s32[8] add: the result is s32, but must be f32");
}

#[test]
fn nodes_are_in_order_and_have_plain_shapes() {
    let mut graph = Graph::default();
    push(&mut graph, Op::View(Map::identity(1)), ROW, &[Value::new(0)]);
    fails(graph.verify(), "does not come before it");
    fails(check(Op::Undefined, (F32, &[1, 8]), &[]), "size 0 or 1");
    fails(check(Op::Undefined, (S64, &[8]), &[]), "no value has the type s64");
}

#[test]
fn results_are_distinct_arrays_of_the_graph() {
    let with_results = |results: &[usize]| {
        let mut graph = applied(Op::Conditional { branches: 1 }, FLAG, &[INDEX]);
        graph.results = results.iter().map(|&value| (PORT, Value::new(value))).collect();
        graph.verify()
    };
    assert_eq!(with_results(&[0]), Ok(()));
    fails(with_results(&[1]), "not an array");
    fails(with_results(&[2]), "not in the graph");
    fails(with_results(&[0, 0]), "given twice");
}

#[test]
fn leaves_have_no_operands_and_their_own_types() {
    fails(check(Op::Parameter(PORT), ROW, &[ROW]), "has 1 operands, but takes 0");
    fails(check(Op::Words(PORT), ROW, &[]), "must be u32");
    assert_eq!(check(Op::Iota(Affine::axis(0)), (S32, &[8]), &[]), Ok(()));
    fails(check(Op::Iota(Affine::axis(0)), ROW, &[]), "must be s32");
    fails(check(Op::Iota(Affine::axis(1)), (S32, &[8]), &[]), "more than 1 axes");
}

#[test]
fn elementwise_operands_have_the_shape_of_the_result() {
    assert_eq!(check(Op::Elementwise(ADD), ROW, &[ROW, ROW]), Ok(()));
    fails(check(Op::Elementwise(ADD), ROW, &[ROW, MATRIX]), "has the shape [4, 8], but must have [8]");
    fails(check(Op::Indices { limit: 3 }, ROW, &[ROW]), "must be s32");
    fails(check(Op::Indices { limit: 3 }, INDEX, &[(S32, &[8])]), "has the shape []");
}

#[test]
fn each_primitive_has_its_signature() {
    let signatures: [(Prim, &[ElementType], ElementType); 13] = [
        (Prim::Unary(UnaryOp::Tanh), &[Bf16], Bf16),
        (Prim::Unary(UnaryOp::IsFinite), &[F32], Pred),
        (Prim::Unary(UnaryOp::Not), &[Pred], Pred),
        (Prim::Precise(UnaryOp::Exponential), &[F32], F32),
        (ADD, &[S32, S32], S32),
        (Prim::Binary(BinaryOp::Multiply), &[Bf16, F32], Bf16),
        (Prim::PrecisePower, &[F32, F32], F32),
        (Prim::MultiplyAdd, &[F32, F32, F32], F32),
        (Prim::MultiplyHigh, &[U32, U32], U32),
        (Prim::Compare(CompareDirection::Lt), &[U32, U32], Pred),
        (Prim::Reciprocal, &[Bf16], F32),
        (Prim::HalfToFloat, &[U16], F32),
        (Prim::FloatToHalf, &[F32], U16),
    ];
    for (prim, operands, result) in signatures {
        assert_eq!(prim.verify(operands, result), Ok(()), "{prim}");
        fails(prim.verify(&operands[1..], result), "operands, but takes");
        assert!(prim.verify(operands, S8).is_err(), "{prim} gives s8");
        for position in 0..operands.len() {
            let mut changed = operands.to_vec();
            changed[position] = S8;
            fails(prim.verify(&changed, result), "s8");
        }
    }
    fails(ADD.verify(&[Pred, Pred], Pred), "not defined on pred");
    fails(ADD.verify(&[Bf16, F32], Bf16), "a later operand is f32");
    fails(Prim::Precise(UnaryOp::Tanh).verify(&[F32], F32), "no precise form");
    fails(Prim::Convert.verify(&[], F32), "but takes 1");
    assert_eq!(Prim::Select.verify(&[Pred, S8, S8], S8), Ok(()));
    fails(Prim::Select.verify(&[S32, F32, F32], F32), "the condition is s32");
    fails(Prim::Select.verify(&[Pred, F32, S32], F32), "the last operand is s32");
}

#[test]
fn a_view_stays_within_its_array() {
    let shifted = |by| Op::View(Map(vec![Affine::axis(0).shifted(by)]));
    assert_eq!(check(shifted(4), (F32, &[4]), &[ROW]), Ok(()));
    fails(check(shifted(5), (F32, &[4]), &[ROW]), "covers 5..=8 of a dimension of 8");
    fails(check(shifted(-1), (F32, &[4]), &[ROW]), "covers -1..=2");
    fails(check(shifted(0), (S32, &[4]), &[ROW]), "must be f32");
    fails(check(shifted(0), (F32, &[4]), &[MATRIX]), "does not have the rank");
    fails(check(shifted(0), (F32, &[]), &[ROW]), "more than 0 axes");
}

/// One row of a matrix, chosen at run time.
fn moving_row(dimension: usize, limit: usize, map: Map) -> Placement {
    let starts = vec![Start { dimension, map, limit, multiple: 1 }];
    Placement { map: Map(vec![Affine::constant(0), Affine::axis(0)]), starts }
}

#[test]
fn a_gather_moves_by_s32_starts_that_keep_it_inside() {
    let gather = |dimension, limit| Op::Gather(moving_row(dimension, limit, Map::default()));
    assert_eq!(check(gather(0, 3), ROW, &[MATRIX, INDEX]), Ok(()));
    fails(check(gather(0, 4), ROW, &[MATRIX, INDEX]), "covers 0..=4 of a dimension of 4");
    fails(check(gather(2, 0), ROW, &[MATRIX, INDEX]), "distinct dimensions");
    fails(check(gather(0, 3), ROW, &[MATRIX, (U32, &[])]), "a start is u32");
    fails(check(gather(0, 3), ROW, &[MATRIX]), "0 arrays of starts");
    fails(check(gather(0, 3), ROW, &[]), "no array");

    let scattered = Op::Gather(moving_row(0, 3, Map::identity(1)));
    assert_eq!(check(scattered.clone(), ROW, &[(Bf16, &[4, 8]), (S32, &[8])]), Ok(()));
    fails(check(scattered.clone(), (Bf16, &[8]), &[(Bf16, &[4, 8]), (S32, &[8])]), "must be f32");
    fails(check(scattered, ROW, &[MATRIX, (S32, &[4])]), "covers 0..=7 of a dimension of 4");
}

#[test]
fn an_update_keeps_the_type_and_shape_of_its_array() {
    let update = |map| Op::Update(moving_row(0, 3, map));
    assert_eq!(check(update(Map::default()), MATRIX, &[MATRIX, ROW, INDEX]), Ok(()));
    fails(check(update(Map::default()), ROW, &[MATRIX, ROW, INDEX]), "the result has the shape [8]");
    fails(check(update(Map::default()), MATRIX, &[MATRIX, (S32, &[8]), INDEX]), "the written value is s32");
    fails(check(update(Map::default()), MATRIX, &[MATRIX, (F32, &[9]), INDEX]), "covers 0..=8");
    fails(check(update(Map::default()), MATRIX, &[MATRIX]), "an array and a value");
    assert_eq!(check(update(Map::identity(1)), MATRIX, &[MATRIX, ROW, (S32, &[8])]), Ok(()));
    fails(check(update(Map::identity(1)), MATRIX, &[MATRIX, ROW, (S32, &[4])]), "covers 0..=7 of a dimension of 4");
}

fn sum(ty: ElementType) -> Formula {
    let terms = vec![(ty, Term::Input(0)), (ty, Term::Input(1)), (ty, Term::Apply(ADD, [0, 1][..].into()))];
    Formula { terms, outputs: vec![2] }
}

#[test]
fn a_formula_is_typed_and_in_order() {
    let changed = |position: usize, ty, term| {
        let mut formula = sum(F32);
        formula.terms[position] = (ty, term);
        formula.verify()
    };
    assert_eq!(sum(F32).verify_signature(&[F32, F32], &[F32]), Ok(()));
    fails(changed(1, S32, Term::Input(1)), "term t2: add: a later operand is s32");
    fails(changed(2, F32, Term::Apply(ADD, [0, 2][..].into())), "does not come before it");
    fails(changed(2, S32, Term::Input(0)), "x0 is read both as s32 and as f32");
    fails(changed(2, F32, Term::Iota(Affine::axis(0))), "an iota is f32");
    fails(changed(2, F16, Term::Constant(0)), "no value has the type f16");
    fails(Formula { outputs: vec![3], ..sum(F32) }.verify(), "t3 is not a term");
    fails(sum(F32).verify_signature(&[F32], &[F32]), "reads x1, but has 1 inputs");
    fails(sum(F32).verify_signature(&[F32, F32], &[]), "1 outputs, not 0");
    fails(sum(F32).verify_signature(&[F32, F32], &[S32]), "an output is f32");
}

#[test]
fn a_reduction_agrees_with_its_reducer() {
    let reduce = |combine, identity: &[u32], axes: &[usize], result| Op::Reduce {
        reducer: Arc::new(Reducer { combine, identity: identity.to_vec() }),
        axes: axes.into(),
        result,
    };
    assert_eq!(check(reduce(sum(F32), &[0], &[0], 0), ROW, &[MATRIX]), Ok(()));
    fails(check(reduce(sum(F32), &[0], &[1], 0), ROW, &[MATRIX]), "must have [4]");
    fails(check(reduce(sum(F32), &[0], &[2], 0), ROW, &[MATRIX]), "distinct axes");
    fails(check(reduce(sum(F32), &[0], &[0], 1), ROW, &[MATRIX]), "no result 1");
    fails(check(reduce(sum(F32), &[0], &[0], 0), (S32, &[8]), &[MATRIX]), "the result is s32");
    fails(check(reduce(sum(F32), &[0], &[0], 0), ROW, &[MATRIX, ROW]), "an operand has the shape [8]");
    fails(check(reduce(sum(F32), &[], &[0], 0), ROW, &[MATRIX]), "0 identities");
    fails(check(reduce(sum(S32), &[0], &[0], 0), ROW, &[MATRIX]), "in the reducer, an input is s32");

    let mut positional = sum(F32);
    positional.push(S32, Term::Iota(Affine::axis(0)));
    fails(check(reduce(positional, &[0], &[0], 0), ROW, &[MATRIX]), "position");
}

#[test]
fn a_contraction_has_the_types_of_the_mxu() {
    let contract = |lhs_axes: [usize; 2], depth: usize, types: [ElementType; 3]| {
        let op = Op::Contract { maps: [Map::of_axes(lhs_axes), Map::of_axes([2, 1])], depth: [depth][..].into() };
        check(op, (types[2], &[8, 8]), &[(types[0], &[8, 8]), (types[1], &[8, 8])])
    };
    assert_eq!(contract([0, 2], 8, [Bf16, Bf16, F32]), Ok(()));
    assert_eq!(contract([0, 2], 8, [S8, U8, S32]), Ok(()));
    fails(contract([0, 2], 8, [F32, Bf16, F32]), "does not multiply f32 by bf16");
    fails(contract([0, 2], 8, [Bf16, Bf16, Bf16]), "must be f32");
    fails(contract([0, 2], 9, [Bf16, Bf16, F32]), "covers 0..=8");
    fails(contract([0, 2], 1, [Bf16, Bf16, F32]), "size 0 or 1");
    fails(contract([1, 2], 8, [Bf16, Bf16, F32]), "one operand alone");
}

fn picked(mut graph: Graph, op: Op, result: Shape) -> Result<(), String> {
    let last = Value::new(graph.nodes.len() - 1);
    push(&mut graph, op, result, &[last]);
    graph.verify()
}

#[test]
fn the_branches_of_a_conditional_agree() {
    let conditional = |operands: &[Shape]| applied(Op::Conditional { branches: 2 }, FLAG, operands);
    let sound = || conditional(&[INDEX, ROW, MATRIX, ROW, MATRIX]);
    assert_eq!(picked(sound(), Op::Pick(1), MATRIX), Ok(()));
    fails(picked(sound(), Op::Pick(0), MATRIX), "must have [8]");
    fails(picked(sound(), Op::Pick(2), ROW), "only 2 results");
    fails(picked(sound(), Op::Elementwise(Prim::Convert), INDEX), "only a pick may read");
    fails(check(Op::Pick(0), ROW, &[ROW]), "neither a loop nor a conditional");
    fails(conditional(&[]).verify(), "no selector");
    fails(conditional(&[FLAG, ROW, ROW]).verify(), "the selector is pred");
    fails(conditional(&[INDEX, ROW]).verify(), "equally many");
    fails(conditional(&[INDEX, ROW, MATRIX]).verify(), "a later branch's result has the shape");
}

fn a_loop() -> Op {
    Op::While { id: LoopId::new(0), within: None }
}

#[test]
fn a_loop_gives_what_it_starts_with() {
    let sound = || applied(a_loop(), FLAG, &[ROW, FLAG, ROW]);
    assert_eq!(picked(sound(), Op::Pick(0), ROW), Ok(()));
    fails(picked(sound(), Op::Pick(0), (S32, &[8])), "must be f32");
    fails(picked(sound(), Op::Pick(1), ROW), "only 1 results");
    fails(check(a_loop(), FLAG, &[ROW, FLAG]), "a next value for each");
    fails(check(a_loop(), FLAG, &[ROW, INDEX, ROW]), "the condition is s32");
    fails(check(a_loop(), FLAG, &[ROW, FLAG, MATRIX]), "a next value has the shape");

    let mut twice = sound();
    push(&mut twice, a_loop(), FLAG, &[0, 1, 2].map(Value::new));
    fails(twice.verify(), "the same name");
}

#[test]
fn a_carried_value_belongs_to_its_loop() {
    let (splat, carried) = (Value::new(0), Value::new(1));
    let carrying = |id: usize, index: usize, shape: Shape, initial: Value| {
        let mut graph = applied(Op::Splat(0), ROW, &[]);
        push(&mut graph, Op::Carried(LoopId::new(id), index), shape, &[]);
        let condition = push(&mut graph, Op::Splat(0), FLAG, &[]);
        push(&mut graph, a_loop(), FLAG, &[initial, condition, splat]);
        graph
    };
    assert_eq!(carrying(0, 0, ROW, splat).verify(), Ok(()));
    fails(carrying(1, 0, ROW, splat).verify(), "its loop is not in the graph");
    fails(carrying(0, 1, ROW, splat).verify(), "carries only 1");
    fails(carrying(0, 0, MATRIX, splat).verify(), "the carried value has the shape");
    fails(carrying(0, 0, ROW, carried).verify(), "an initial value depends on a carried one");

    let escaping = Graph { results: vec![(PORT, carried)], ..carrying(0, 0, ROW, splat) };
    fails(escaping.verify(), "reads a carried value outside loop0");
}
