//! Finds the `sharding` annotations that spread a program over several devices.
//!
//! Such a module states the shapes of the whole program, and XLA would partition it. Run as it stands, it would give
//! the right values and the time of one device doing the work of all. A replicated program is each device's own.

use super::refusals;
use crate::error::Parsed;

#[derive(Default)]
pub struct Placements<'t> {
    /// The first device that an instruction was tied to.
    device: Option<&'t str>,
}

impl<'t> Placements<'t> {
    /// Refuses an annotation that does not leave the whole program on one device. A tuple's has one part per array.
    pub fn check(&mut self, sharding: &'t str) -> Parsed<'t, ()> {
        let mut counts =
            following(sharding, "devices=[", &[']']).map(|tiles| product(tiles.split(','))).collect::<Vec<_>>();
        if !sharding.contains("replicated") {
            // `{mesh['x'=2,'y'=4], [{'x'}, {}]}`
            let sizes = |axes: &'t str| axes.split(',').filter_map(|axis| axis.rsplit('=').next());
            counts.extend(following(sharding, "mesh[", &[']']).map(|axes| product(sizes(axes))));
        }
        if let Some(devices) = counts.into_iter().find(|&devices| devices > 1) {
            return Err(refusals::sharded(sharding, &format!("over {devices} devices")));
        }
        for device in following(sharding, "maximal device=", &[' ', '}']) {
            let first = *self.device.get_or_insert(device);
            if first != device {
                return Err(refusals::sharded(sharding, &format!("between devices {first} and {device}")));
            }
        }
        Ok(())
    }
}

/// The text after each `start`, as far as one of `ends`.
fn following<'t>(text: &'t str, start: &'static str, ends: &'static [char]) -> impl Iterator<Item = &'t str> {
    text.split(start).skip(1).filter_map(move |rest| rest.split(ends).next())
}

fn product<'t>(numbers: impl Iterator<Item = &'t str>) -> u64 {
    numbers.filter_map(|number| number.trim().parse().ok()).fold(1, u64::saturating_mul)
}
