//! Random replica groups and pairs. `sides` are the devices along each axis, in the order in which devices count.

use fastrand::Rng;

pub type Groups = Vec<Vec<usize>>;

/// Groups of one size, in which each device is once.
pub fn groups(sides: [usize; 5], random: &mut Rng) -> Groups {
    let devices: usize = sides.iter().product();
    let mut order: Vec<usize> = (0..devices).collect();
    let divisors: Vec<usize> = (1..=devices).filter(|size| devices.is_multiple_of(*size)).collect();
    let mut size = divisors[random.usize(..divisors.len())];
    match random.u8(..6) {
        0 => random.shuffle(&mut order),
        1 => order.sort_by_key(|device| device % (devices / size)),
        2 => size = devices,
        _ => {
            let mut axes = [0, 1, 2, 3, 4];
            random.shuffle(&mut axes);
            let place = |device: usize, axis: usize| device / sides[..axis].iter().product::<usize>() % sides[axis];
            order.sort_by_key(|&device| axes.map(|axis| place(device, axis)));
            size = axes[random.usize(..4)..].iter().map(|&axis| sides[axis]).product();
        }
    }
    order.chunks(size).map(<[usize]>::to_vec).collect()
}

/// Sources and targets: a turn of each group, perhaps with some pairs left out.
pub fn pairs(sides: [usize; 5], random: &mut Rng) -> Groups {
    let (turn, is_whole) = (random.usize(1..4), random.bool());
    let mut pairs = Groups::new();
    for group in groups(sides, random) {
        pairs.extend((0..group.len()).map(|rank| vec![group[rank], group[(rank + turn) % group.len()]]));
    }
    let first = pairs[0].clone();
    pairs.retain(|pair| is_whole || *pair == first || random.bool());
    pairs
}

pub fn listed(numbers: &[usize]) -> String {
    numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

pub fn written(groups: &Groups) -> String {
    format!("{{{}}}", groups.iter().map(|group| format!("{{{}}}", listed(group))).collect::<Vec<_>>().join(","))
}
