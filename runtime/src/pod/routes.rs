//! The way that a transfer takes from one chip to another of its slice.

use std::iter::repeat_n;

use rustc_hash::FxHashMap;
use tpuc_isa::{Chip, Topology};

/// An axis, and whether it is taken in the positive direction.
pub type Heading = (usize, bool);

/// For each axis, whether a sender's next tie goes the positive way. It takes the two ways in turn.
pub type Turns = [bool; 3];

/// Signed hops along x, y and z.
type Steps = [i64; 3];

pub struct Routes {
    topology: Topology,
    /// On a twisted torus, by the number of the chip that they lead to from the first.
    twisted: Vec<Steps>,
    /// Where links are broken: the hops from each chip to a destination.
    distances: FxHashMap<Chip, Vec<Option<u32>>>,
}

impl Routes {
    pub fn new(topology: Topology) -> Routes {
        let twisted = if topology.is_twisted { balanced_table(&topology) } else { Vec::new() };
        Routes { topology, twisted, distances: FxHashMap::default() }
    }

    /// Along x, then y, then z, unless that crosses a broken link.
    pub fn route(&mut self, from: Chip, to: Chip, turns: &mut Turns) -> Vec<Heading> {
        let steps = self.steps(from, to, turns);
        let along = |axis: usize| repeat_n((axis, steps[axis] > 0), steps[axis].unsigned_abs() as usize);
        let route: Vec<Heading> = (0..3).flat_map(along).collect();
        let follow = |chip, &(axis, is_positive): &Heading| self.topology.neighbour(chip, axis, is_positive);
        if self.topology.has_broken_links() && route.iter().try_fold(from, follow).is_none() {
            return self.detour(from, to);
        }
        route
    }

    fn steps(&self, from: Chip, to: Chip, turns: &mut Turns) -> Steps {
        let mut steps: Steps = std::array::from_fn(|axis| i64::from(to[axis]) - i64::from(from[axis]));
        if self.topology.is_twisted {
            return self.twisted[self.topology.number_of(self.topology.moved([0; 4], steps)) as usize];
        }
        for axis in (0..3).filter(|&axis| self.topology.wraps[axis]) {
            let side = i64::from(self.topology.sides[axis]);
            let forwards = steps[axis].rem_euclid(side);
            let is_a_tie = 2 * forwards == side;
            let goes_forwards = if is_a_tie { turns[axis] } else { 2 * forwards < side };
            turns[axis] ^= is_a_tie;
            steps[axis] = if goes_forwards { forwards } else { forwards - side };
        }
        steps
    }

    /// One of the shortest routes that are left. Each pair of chips draws its own, which spreads their traffic.
    fn detour(&mut self, from: Chip, to: Chip) -> Vec<Heading> {
        let topology = &self.topology;
        let distances = self.distances.entry(to).or_insert_with(|| topology.distances_from(to));
        let distance = |chip: Chip| distances[(topology.number_of(chip) % topology.chips_per_slice()) as usize];
        let mut random =
            fastrand::Rng::with_seed(u64::from(topology.number_of(from)) << 32 | u64::from(topology.number_of(to)));
        let (mut route, mut chip) = (Vec::new(), from);
        while chip != to {
            let headings = (0..3).flat_map(|axis| [(axis, true), (axis, false)]);
            let reached =
                headings.filter_map(|heading| Some((heading, topology.neighbour(chip, heading.0, heading.1)?)));
            let nearer: Vec<_> = reached.filter(|&(_, next)| distance(next) < distance(chip)).collect();
            let (heading, next) = nearer[random.u32(..nearer.len() as u32) as usize];
            route.push(heading);
            chip = next;
        }
        route
    }
}

/// All the steps that go at most once round each axis, either way.
fn within_one_turn(topology: &Topology) -> impl Iterator<Item = Steps> {
    let [x, y, z, _] = topology.sides.map(i64::from);
    let in_the_plane = (-x..=x).flat_map(move |along_x| (-y..=y).map(move |along_y| (along_x, along_y)));
    in_the_plane.flat_map(move |(along_x, along_y)| (-z..=z).map(move |along_z| [along_x, along_y, along_z]))
}

/// A shortest route to each chip of a twisted torus. Where there are several, it takes the one that leaves the six
/// directions most evenly loaded by all-to-all traffic.
fn balanced_table(topology: &Topology) -> Vec<Steps> {
    let length = |steps: &Steps| steps.iter().map(|count| count.abs()).sum::<i64>();
    let mut shortest: Vec<Vec<Steps>> = vec![Vec::new(); topology.chips_per_slice() as usize];
    for steps in within_one_turn(topology) {
        let known = &mut shortest[topology.number_of(topology.moved([0; 4], steps)) as usize];
        known.retain(|other| length(other) <= length(&steps));
        if known.first().is_none_or(|other| length(other) == length(&steps)) {
            known.push(steps);
        }
    }
    let direction = |axis: usize, steps: &Steps| 2 * axis + usize::from(steps[axis] < 0);
    let mut with_fewest_choices_first: Vec<usize> = (0..shortest.len()).collect();
    with_fewest_choices_first.sort_by_key(|&chip| shortest[chip].len());
    let (mut table, mut loads) = (vec![[0; 3]; shortest.len()], [0i64; 6]);
    for chip in with_fewest_choices_first {
        // How much the route adds to the sum of the squared loads.
        let added_squares = |steps: &&Steps| -> i64 {
            (0..3).map(|axis| steps[axis].abs() * (2 * loads[direction(axis, steps)] + steps[axis].abs())).sum()
        };
        table[chip] = *shortest[chip].iter().min_by_key(added_squares).expect("the box reaches every chip");
        (0..3).for_each(|axis| loads[direction(axis, &table[chip])] += table[chip][axis].abs());
    }
    table
}
