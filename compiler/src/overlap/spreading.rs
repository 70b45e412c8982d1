//! Cuts a long DMA that runs under a kernel into a share for each of that kernel's steps.
//!
//! DMAs are served in order, so in one piece it would hold up the kernel's own loads until it had ended. Main still
//! starts the first share, on the DMA's own semaphore. A copy of the kernel starts the others, one in each step but the
//! last, and waits for each in the step after.

use rustc_hash::FxHashMap;
use tpuc_isa::{LANES, Target};

use crate::cost;
use crate::kernel::{
    Call, Dimension, Dma, Expr, Kernel, KernelId, Program, Reference, Space, Statement, Variable, flattened,
    rewrite_lists,
};

/// The most DMAs that one kernel takes on. Each adds to its code, but needs no more DMAs in flight than its first
/// share.
const MOST_SPREAD: usize = 4;

/// For each DMA that a kernel hosts: its words after the first share, and the memory that they go to.
type Lengths = Vec<(usize, Space)>;

pub fn spread_long_dmas(program: &mut Program, target: &Target) {
    let mut main = std::mem::take(&mut program.main);
    let mut hosts: FxHashMap<(KernelId, Lengths), KernelId> = FxHashMap::default();
    rewrite_lists(&mut main, &mut |mut statements| {
        for position in 0..statements.len() {
            if let (earlier, [Statement::Call(call), ..]) = statements.split_at_mut(position)
                && call.chunk.is_whole()
            {
                let lengths = hand_over(earlier, call, program, target);
                if !lengths.is_empty() {
                    let host = hosts.entry((call.kernel, lengths)).or_insert_with_key(|(kernel, lengths)| {
                        let host = hosting(&program.kernels[*kernel], lengths);
                        program.kernels.push(host)
                    });
                    call.kernel = *host;
                }
            }
        }
        statements
    });
    program.main = main;
    program.remove_uncalled_kernels();
}

/// Shortens the long DMAs just ahead of a call to their first shares, and passes the rest of them as arguments.
fn hand_over(earlier: &mut [Statement], call: &mut Call, program: &mut Program, target: &Target) -> Lengths {
    let kernel = &program.kernels[call.kernel];
    let (steps, step_cycles) = (kernel.grid.steps(), kernel.cycles as f64 / kernel.grid.steps() as f64);
    let has_own_dmas = flattened(&kernel.statements).into_iter().any(|statement| statement.as_start().is_some());
    let mut lengths = Lengths::new();
    for statement in earlier.iter_mut().rev() {
        let Statement::Start(dma) = statement else { break };
        let is_own = call.arguments.values().any(|argument| argument.reference == dma.semaphore.reference);
        let space = program.references[dma.destination.reference].space;
        let Some(words) = plain_words(dma, program).filter(|_| steps > 1 && has_own_dmas && !is_own) else { continue };
        let is_short = cost::hbm_cycles_of_rows((words / LANES) as f64, target) < step_cycles / 2.0;
        if is_short || lengths.len() == MOST_SPREAD {
            continue;
        }
        let first = (words / steps).next_multiple_of(LANES).max(LANES);
        if first < words {
            dma.dimensions = vec![Dimension::contiguous(first)];
            call.arguments.push(dma.source.plus(first));
            call.arguments.push(dma.destination.plus(first));
            lengths.push((words - first, space));
        }
    }
    if !lengths.is_empty() {
        call.arguments.push(program.references.push(Reference::single(Space::Flags, 1)).at(0));
    }
    lengths
}

/// The length of a DMA that moves one run of words, between fixed places, from HBM to the start of a row of VMEM or
/// CMEM.
fn plain_words(dma: &Dma, program: &Program) -> Option<usize> {
    let [Dimension { count, source_stride: 1, destination_stride: 1 }] = &dma.dimensions[..] else { return None };
    let is_fixed = dma.source.offset.constant().is_some() && dma.destination.offset.constant()? % LANES as i64 == 0;
    let spaces = [&dma.source, &dma.destination].map(|address| program.references[address.reference].space);
    Some(count.constant()? as usize).filter(|_| is_fixed && matches!(spaces, [Space::Hbm, Space::Vmem | Space::Cmem]))
}

/// A copy of a kernel with a source and a destination for each length as further parameters, and then a semaphore.
fn hosting(kernel: &Kernel, lengths: &Lengths) -> Kernel {
    let (mut host, steps) = (kernel.clone(), kernel.grid.steps());
    let mut parameter = |space, words| host.parameters.push(Reference::single(space, words));
    let routes: Vec<_> =
        lengths.iter().map(|&(words, space)| (parameter(Space::Hbm, words), parameter(space, words), words)).collect();
    let semaphore = parameter(Space::Flags, 1).at(0);

    let mut starts = Vec::new();
    for (source, destination, words) in routes {
        let share = words.div_ceil(steps - 1).next_multiple_of(LANES);
        let offset = (Expr::STEP * share).min(words);
        let dimensions = vec![Dimension::contiguous((Expr::from(words) - offset.clone()).min(share))];
        let (source, destination) = (source.at(offset.clone()), destination.at(offset));
        starts.push(Statement::Start(Dma { source, destination, dimensions, semaphore: semaphore.clone() }));
    }
    let count = Expr::STEP.min(1) * lengths.len();
    let shares = [
        Statement::Wait { semaphore, count, what: "a prefetch to arrive".to_owned() },
        Statement::If { condition: Expr::STEP.less_than(steps - 1), body: starts },
    ];
    for statement in &mut host.statements {
        if let Statement::For { variable: Variable::Step, body, .. } = statement {
            // The kernel's own loads for the next step go first.
            let only_starts = |statement: &&Statement| {
                let inner = flattened(std::slice::from_ref(*statement));
                inner.iter().all(|inner| inner.as_start().is_some() || !inner.bodies().is_empty())
            };
            let position = body.iter().take_while(only_starts).count();
            body.splice(position..position, shares.clone());
        }
    }
    host
}
