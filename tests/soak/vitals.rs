//! What a process holds, and whether that stays flat.

use std::{fs, time::Duration};

/// Each with how far it may drift.
const MEASURES: [(&str, usize); 3] = [("KiB of heap", 1024), ("descriptors", 6), ("mappings", 24)];
/// Ten minutes of samples. In a shorter run, pools of buffers are still filling.
const ENOUGH: usize = 2400;

/// A line of a file in /proc/self, in KiB.
fn read(file: &str, field: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/self/{file}")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

/// The most KiB that it has had resident, counting once what is now mapped several times.
pub fn peak_memory() -> usize {
    let repeated = read("smaps_rollup", "Rss:") - read("smaps_rollup", "Pss:");
    read("status", "VmHWM:") - repeated
}

/// The processor time of all its threads.
pub fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().unwrap()
}

#[derive(Default)]
pub struct Vitals(Vec<[usize; 3]>);

impl Vitals {
    pub fn sample(&mut self, heap: usize) {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
        let mappings = fs::read_to_string("/proc/self/maps").unwrap().matches(" rw-s ").count();
        let own = self.0.capacity() * size_of::<[usize; 3]>();
        // Under a sanitizer, the heap reads as empty.
        self.0.push([heap.saturating_sub(own) >> 10, descriptors, mappings]);
    }

    /// Checks the last quarter of the run against the second, and returns each quarter's median.
    pub fn assert_flat(&self) -> String {
        let mut summary = Vec::new();
        for (at, (name, slack)) in MEASURES.into_iter().enumerate() {
            let median = |quarter: &[[usize; 3]]| {
                let mut values: Vec<_> = quarter.iter().map(|sample| sample[at]).collect();
                *values.select_nth_unstable(quarter.len() / 2).1
            };
            let quarters = self.0.chunks(self.0.len().div_ceil(4).max(1));
            let medians: Vec<_> = quarters.map(median).collect();
            assert!(
                self.0.len() < ENOUGH || medians[3] <= medians[1] + slack,
                "{name}: {medians:?}"
            );
            summary.push(format!("{name} {medians:?}"));
        }
        summary.join(", ")
    }
}
