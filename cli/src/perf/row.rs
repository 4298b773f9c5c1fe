//! One result, as a line of the table or as JSON.

use std::fmt;

use clap::ValueEnum;
use serde_json::{Value, json};

use super::Case;

pub struct Row {
    pub case: Case,
    pub provider: &'static str,
    /// For one operation.
    pub seconds: f64,
    /// Rank 0's share of a core.
    pub cpu: f64,
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

impl Row {
    pub const HEADING: &str =
        "test        mode      via        bytes        us/op       Mop/s        MB/s    CPU %";

    pub fn to_json(&self) -> Value {
        json!({
            "test": name(self.case.test),
            "mode": name(self.case.mode),
            "provider": self.provider,
            "bytes": self.case.bytes,
            "microseconds": self.seconds * 1e6,
            "operations_per_second": 1.0 / self.seconds,
            "bytes_per_second": self.case.bytes as f64 / self.seconds,
            "cpu_percent": self.cpu * 100.0,
        })
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Case { test, mode, bytes } = self.case;
        let micros = self.seconds * 1e6;
        write!(f, "{:<12}{:<10}{:<6}{bytes:>10}", name(test), name(mode), self.provider)?;
        let (rate, bandwidth) = (1.0 / micros, bytes as f64 / micros);
        write!(f, "{micros:>13.3}{rate:>12.3}{bandwidth:>12.1}{:>9.1}", self.cpu * 100.0)
    }
}
