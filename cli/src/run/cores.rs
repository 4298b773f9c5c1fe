//! Divides the cores among the ranks.

use std::collections::BTreeMap;
use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity};

/// A share for each rank, or none if there are too few to go round. A share is all the rank can
/// have, not one core, so that its threads still run side by side.
pub fn divide(ranks: usize) -> io::Result<Vec<CpuSet>> {
    let allowed = sched_getaffinity(None)?;
    let mut cores = BTreeMap::<_, Vec<_>>::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
        let read = |name| {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}");
            fs::read_to_string(path).ok()?.trim().parse::<usize>().ok()
        };
        let core = (read("physical_package_id"), read("core_id").unwrap_or(cpu));
        cores.entry(core).or_default().push(cpu);
    }
    let mut units: Vec<_> = cores.into_values().collect();
    // Ranks share a core's hardware threads only if they must.
    if units.len() < ranks {
        units = units.into_iter().flatten().map(|cpu| vec![cpu]).collect();
    }
    let share = |rank: usize| {
        let mut set = CpuSet::new();
        let own = &units[rank * units.len() / ranks..(rank + 1) * units.len() / ranks];
        own.iter().flatten().for_each(|&cpu| set.set(cpu));
        set
    };
    Ok(if units.len() < ranks { Vec::new() } else { (0..ranks).map(share).collect() })
}
