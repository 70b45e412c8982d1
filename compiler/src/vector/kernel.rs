//! Lowers a kernel's statements, one by one. Blocks, addresses and the order of DMAs are settled in the kernel IR.

use itertools::Itertools;
use tpuc_isa::{Opcode, Target, descriptor};

use super::builder::Builder;
use super::code::Code;
use super::compute::{Loop, Stepping};
use super::convention::Convention;
use super::frame::Frame;
use super::ir::{Arg, Piece, RETURN_REGISTER, Routine};
use super::jam::{self, Item};
use super::ops::test;
use super::sweep::Sweep;
use crate::abi::smem;
use crate::kernel::{Edge, Expr, Kernel, Operator, RefId, Statement, Variable};
use crate::plan::BlockId;

/// The kernel's arguments, and what it keeps of each step, outgrow their area of SMEM.
pub struct TooManyArguments;

/// `hosts` are the passes of the contractions whose loops may take in their neighbours.
pub fn lower(
    kernel: &Kernel,
    convention: &Convention,
    hosts: &[usize],
    target: &Target,
) -> Result<Routine, TooManyArguments> {
    let frame = Frame::new(kernel, convention, hosts, target);
    if convention.end + frame.word_count() > smem::ARGUMENTS + smem::ARGUMENT_WORDS {
        return Err(TooManyArguments);
    }
    let mut code = Code::default();
    match convention.end_of_chunk.zip(kernel.around_the_grid()) {
        Some((end_word, parts)) => chunk(&mut code, &frame, end_word, parts),
        None => statements(&mut code, &frame, &kernel.statements),
    }
    code.leave(Opcode::Return, &[Arg::Register(RETURN_REGISTER)]);
    Ok(code.take())
}

/// Runs the steps that main has asked for.
fn chunk(code: &mut Code, frame: &Frame, end_word: u32, [before, body, after]: [&[Statement]; 3]) {
    let only_at_step = |code: &mut Code, number: usize, list: &[Statement]| {
        if !list.is_empty() {
            code.unless(test(Opcode::SNe, frame.step(code), number), |code| statements(code, frame, list));
        }
    };
    only_at_step(code, 0, before);
    code.count_up(smem::STEP, |code| code.load_word(end_word), |code| step(code, frame, body));
    only_at_step(code, frame.grid.steps(), after);
}

fn step(code: &mut Code, frame: &Frame, body: &[Statement]) {
    frame.enter_step(code);
    for item in jam::arrange(frame, body) {
        match item {
            Item::Statement(statement) => statements(code, frame, std::slice::from_ref(statement)),
            Item::Loop((period, edge), piece) => {
                code.unless(test(Opcode::SNe, phase(code, frame, period, edge), 0), |code| code.push(piece));
            }
        }
    }
}

/// It is 0 in one step of each period.
fn phase(code: &Code, frame: &Frame, period: usize, edge: Edge) -> Arg {
    code.srem(code.sadd(frame.step(code), usize::from(edge == Edge::Last)), period)
}

fn statements(code: &mut Code, frame: &Frame, list: &[Statement]) {
    let scope = &frame.scope;
    for statement in list {
        match statement {
            Statement::Set { result, value, .. } => code.store_word(scope.word(*result), scope.value(code, value)),
            Statement::Start(dma) => scope.start(code, dma),
            Statement::Wait { semaphore, count, what } => scope.wait(code, semaphore, count, what),
            Statement::Signal { semaphore, count } => scope.signal(code, semaphore, *count),
            Statement::Compute(work) => code.push(Loop::of(frame, work, &Stepping::default()).into_piece()),
            Statement::Extract { block, result } => extract(code, frame, *block, *result),
            Statement::For { variable: Variable::Step, trips, body } => {
                code.repeat(smem::STEP, *trips, |code| step(code, frame, body));
            }
            Statement::For { variable: Variable::Batch, trips, body } => {
                code.repeat(smem::BATCH, *trips, |code| statements(code, frame, body));
            }
            Statement::For { variable: Variable::Index, trips, body } => start_many(code, frame, *trips, body),
            Statement::Every { period, edge, body } => {
                let phase = phase(code, frame, *period, *edge);
                once_in_period(code, frame, phase, body);
            }
            Statement::If { condition, body } => {
                let skips = match condition {
                    Expr::Binary(Operator::Less, sides) => {
                        test(Opcode::SGeS, scope.value(code, &sides[0]), scope.value(code, &sides[1]))
                    }
                    Expr::Constant(_) | Expr::Variable(_) | Expr::Load(_) | Expr::Binary(..) | Expr::Formula(..) => {
                        test(Opcode::SEq, scope.value(code, condition), 0)
                    }
                };
                code.unless(skips, |code| statements(code, frame, body));
            }
            Statement::Call(_) | Statement::Remote { .. } | Statement::While { .. } | Statement::Switch { .. } => {
                unreachable!("the verifier keeps this to main")
            }
        }
    }
}

/// Runs `body` where `phase` is zero.
fn once_in_period(code: &mut Code, frame: &Frame, phase: Arg, body: &[Statement]) {
    // Waiting for no DMAs is quicker than a branch round the wait.
    if let [Statement::Wait { semaphore, count, what }] = body {
        let is_due = code.ssub(1, code.smin(phase, 1));
        let count = code.smul(is_due, frame.scope.value(code, count));
        code.effect(Opcode::WaitDma, 0, None, &[frame.scope.flag(code, semaphore), count]);
        return code.note(what.clone());
    }
    // One branch is quicker than two.
    if let [Statement::If { condition: condition @ Expr::Binary(Operator::Less, _), body }] = body {
        let fails = code.ssub(1, frame.scope.value(code, condition));
        return code.unless(test(Opcode::SNe, code.sadd(phase, fails), 0), |code| statements(code, frame, body));
    }
    code.unless(test(Opcode::SNe, phase, 0), |code| statements(code, frame, body));
}

fn extract(code: &mut Code, frame: &Frame, block: BlockId, result: RefId) {
    let sweep = Sweep::new(frame, std::iter::empty(), &[]);
    let word = sweep.b.word(sweep.load(block, &sweep.origin(None, None)));
    sweep.b.store_word(frame.scope.word(result), sweep.b.pure(Opcode::VToScalar, &[word]));
    let purpose = "a scalar result".to_owned();
    code.push(Piece::Loop { body: sweep.b.finish(), trips: 1, purpose, fills: vec![block] });
}

/// A software-pipelined loop of starts. Their descriptor is written ahead of it, but for the counts that differ.
fn start_many(code: &mut Code, frame: &Frame, trips: usize, body: &[Statement]) {
    let dmas = body.iter().filter_map(Statement::as_start).collect_vec();
    let Some(&first) = dmas.first() else { return };
    let varies = |position: &usize| {
        let mut counts = dmas.iter().filter_map(|dma| Some(&dma.dimensions.get(*position)?.count));
        counts.any(|count| count.uses(Variable::Index) || *count != first.dimensions[*position].count)
    };
    let varying = (0..descriptor::DIMENSIONS).filter(varies).collect_vec();
    let mut unvarying = first.clone();
    varying.iter().for_each(|&position| unvarying.dimensions[position].count = 0.into());
    frame.scope.describe(code, &unvarying);

    let b = Builder::default();
    for dma in dmas {
        varying.iter().for_each(|&position| frame.scope.describe_count(&b, dma, position));
        frame.scope.issue(&b, dma);
    }
    let fills = |&block: &BlockId| {
        frame.kernel.views[block].as_ref().is_some_and(|view| view.reference == first.destination.reference)
    };
    let fills = frame.plan.blocks.keys().filter(fills).collect_vec();
    let purpose = if fills.is_empty() { "scatter" } else { "gather" };
    code.push(Piece::Loop { body: b.finish(), trips, purpose: purpose.to_owned(), fills });
}
