//! How a run on a slice ends: in a deadlock, with something that nobody waited for, or with its report.

use std::fmt::Write;

use super::network::TRACED_CHIPS;
use super::{Core, Pod};
use crate::dma::Delivery;
use crate::processor::Pause;
use crate::{Error, FaultKind, Report, SliceReport};

/// A deadlock lists so many groups of cores that wait alike, and so many cores of each.
const MOST_LISTED: usize = 8;

impl Pod<'_> {
    pub(super) fn finish(self) -> Result<Report, Error> {
        self.check_for_deadlock()?;
        self.check_for_leftovers()?;
        let (topology, per_device) = (&self.folding.topology, self.program.cores_per_device());
        let cycles: Vec<u64> = self.cores.iter().map(|core| core.processor.cycle()).collect();
        let of_device = |device: u32| {
            let first = self.folding.place_of_core(device * topology.cores_per_device);
            cycles[first..first + per_device].iter().copied().max().unwrap_or(0)
        };
        let device_cycles: Vec<u64> = (0..topology.devices).map(of_device).collect();
        let most = cycles.iter().copied().max().unwrap_or(0);
        let last = cycles.iter().position(|&cycle| cycle == most).unwrap_or(0);
        let [x, y, z, slices] = topology.sides;
        let folded_pod = self.program.pod.as_ref().filter(|_| self.folding.is_folded());
        let mut slice = SliceReport {
            shape: [x, y, z],
            wraps: topology.wraps,
            twisted: topology.is_twisted,
            slices,
            devices: topology.devices,
            cores: topology.cores(),
            simulated_cores: self.cores.len() as u32,
            stray_cycles: folded_pod.map_or(0, |pod| pod.stray_cycles),
            last_device: self.cores[last].number / topology.cores_per_device,
            device_cycles,
            links: self.network.report(most),
            collectives: Vec::new(),
        };
        let traced = self.cores.iter().take(TRACED_CHIPS * topology.cores_per_chip as usize);
        let track = |core: &Core| {
            let (device, place) = (core.number / topology.cores_per_device, core.number % topology.cores_per_device);
            let of_several = if per_device > 1 { format!(", core {place}") } else { String::new() };
            core.processor.track_of_steps(format!("Device {device}{of_several}"))
        };
        let core_tracks = traced.map(track).collect();
        let device = self.cores.into_iter().skip(last - last % per_device).take(per_device);
        let mut reports = device.map(|core| core.processor.finish(&mut ())).collect::<Result<Vec<_>, _>>()?;
        let (mut report, busiest) = (reports.remove(last % per_device), self.network.busiest_links());
        slice.collectives = self.collectives.report(last, &report.steps, |it| busiest.get(&it).copied().unwrap_or(0));
        (report.timeline.cores, report.timeline.links) = (core_tracks, self.network.into_tracks());
        Ok(Report { slice: Some(slice), ..report.with_other_cores(&reports) })
    }

    fn check_for_deadlock(&self) -> Result<(), Error> {
        let Some(first) = self.cores.iter().find(|core| core.pause != Pause::Halted) else { return Ok(()) };
        let mut groups: indexmap::IndexMap<String, Vec<u32>> = indexmap::IndexMap::new();
        self.cores.iter().for_each(|core| groups.entry(core.state()).or_default().push(core.number));
        let mut message = "no core can go on".to_owned();
        for (state, cores) in groups.iter().take(MOST_LISTED) {
            let listed: Vec<String> = cores.iter().take(MOST_LISTED).map(u32::to_string).collect();
            let more = (cores.len() > MOST_LISTED).then(|| format!(" and {} more", cores.len() - MOST_LISTED));
            let _ = write!(message, "\n    core {}{}: {state}", listed.join(", "), more.unwrap_or_default());
        }
        if groups.len() > MOST_LISTED {
            let others: usize = groups.values().skip(MOST_LISTED).map(Vec::len).sum();
            let _ = write!(message, "\n    and {others} more cores");
        }
        let core = &first.processor;
        Err(core.error(*FaultKind::Deadlock.alone(message), core.next_address(), core.cycle()))
    }

    fn check_for_leftovers(&self) -> Result<(), Error> {
        for Core { processor, number, .. } in &self.cores {
            let (flag, from, what) = match processor.unawaited_delivery() {
                Some((flag, Delivery::Landed { from, .. })) => (flag, from, "a remote DMA"),
                Some((flag, Delivery::Signal { from })) => (flag, from, "a signal"),
                Some((_, Delivery::Sent { .. })) | None => continue,
            };
            let message =
                format_args!("core {number} halts, and has not waited for {what} from core {} on f{flag}", from.core);
            let trap = FaultKind::Halt.against_core(from, message);
            return Err(processor.error(*trap, processor.last_address(), processor.cycle()));
        }
        Ok(())
    }
}

impl Core<'_> {
    fn state(&self) -> String {
        let Pause::Waiting { flag, amount } = self.pause else { return "has halted".to_owned() };
        let (place, count) = (self.processor.place(self.processor.next_address()), self.processor.eventual(flag));
        let (python, address) = (place.python_first(), place.address);
        let step = place.step.map(|step| format!(" in step {}", step.escape_debug())).unwrap_or_default();
        format!("waits at {python}bundle {address:#06x}{step} for f{flag} to reach {amount}, and it holds {count}")
    }
}
