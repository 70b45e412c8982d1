use tpuc_isa::{Pod, Slice, Target};

use super::*;

fn communicator(target: &str, shape: &str, devices: u32, groups: Vec<Vec<u32>>) -> Communicator {
    let (target, slice) = (Target::builtin(target).unwrap(), shape.parse::<Slice>().unwrap());
    Communicator::new(groups, &Pod::new(&target, Some(&slice), devices).unwrap().topology(&target).unwrap())
}

fn all(devices: u32) -> Vec<Vec<u32>> {
    vec![(0..devices).collect()]
}

#[test]
fn groups_take_the_axes_of_their_slice() {
    assert_eq!(communicator("v5e", "8x16", 128, all(128)).to_string(), "line of 8 x ring of 16");
    assert_eq!(communicator("v7", "2x2x1", 8, all(8)).to_string(), "line of 2 x line of 2 x 2 cores");
    let strided = (0..4).map(|first| (first..64).step_by(4).collect()).collect();
    assert_eq!(communicator("v4", "4x4x4", 64, strided).to_string(), "ring of 4 x ring of 4");
}

#[test]
fn neighbours_follow_the_wire_and_not_the_ranks() {
    let communicator = communicator("v5e", "4x1", 4, vec![vec![2, 0, 3, 1]]);
    assert_eq!(communicator.column(0, 1, |next| next.distance).values(), [1, 1, 1, -3]);
    assert_eq!(communicator.column(0, 1, |next| next.digit as i32).values(), [3, 0, 2, 1]);
    assert_eq!(communicator.column(0, -2, |next| next.is_in_reach.into()).values(), [0, 0, 1, 1]);
}

#[test]
fn ranks_that_count_along_no_axes_wind_through_the_box() {
    let communicator = communicator("v5e", "2x4", 8, vec![vec![0, 1, 3, 2, 4, 5, 7, 6]]);
    assert_eq!(communicator.to_string(), "line of 8");
    assert_eq!(communicator.column(0, 1, |next| next.distance).values(), [1, 2, 2, -1, 1, 2, -6, -1]);
}
