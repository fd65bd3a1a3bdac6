//! A process and its descendants, as `/proc` shows them.

use std::fs::{read_dir, read_to_string};

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    fn file(self, name: &str) -> String {
        read_to_string(format!("/proc/{}/{name}", self.0)).unwrap_or_default()
    }

    fn status_mib(self, field: &str) -> f64 {
        let status = self.file("status");
        let kib = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        kib.unwrap_or(0.0) / 1024.0
    }

    pub fn peak_mib(self) -> f64 {
        self.status_mib("VmHWM:")
    }

    pub fn cpu_seconds(self) -> f64 {
        let stat = self.file("stat");
        let ticks = stat.rsplit(") ").take(1).flat_map(|fields| fields.split(' ').skip(11).take(2));
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    /// The sum of a measure over this process and its living descendants.
    pub fn in_all(self, measure: fn(Self) -> f64) -> f64 {
        let threads = read_dir(format!("/proc/{}/task", self.0)).into_iter().flatten().flatten();
        let children: String =
            threads.filter_map(|thread| read_to_string(thread.path().join("children")).ok()).collect();
        let theirs = children.split_whitespace().map(|id| Self(id.parse().unwrap()).in_all(measure));
        measure(self) + theirs.sum::<f64>()
    }
}
