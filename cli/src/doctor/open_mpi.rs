//! Whether `tagwire mpirun` will work.

use std::process::Command;

use anyhow::{Result, ensure};

use super::report::Check;
use crate::ompi::{cache, plugin};

const VERSION: &str = "Open MPI";
const COMPONENT: &str = "Open MPI component";

pub fn checks() -> [Check; 2] {
    let unchecked = Check::skipped(COMPONENT, "it needs Open MPI 4.1");
    let Ok(answer) = Command::new("mpirun").arg("--version").output() else {
        return [
            Check::skipped(VERSION, "mpirun is not on PATH; only MPI programs need it"),
            unchecked,
        ];
    };
    let answer = String::from_utf8_lossy(&answer.stdout);
    let version = answer.lines().next().unwrap_or("this mpirun names no version");
    if !["(Open MPI) 4.1.", "(OpenRTE) 4.1."].iter().any(|ours| version.contains(ours)) {
        let advice = "put Open MPI 4.1's mpirun first on PATH, if you run MPI programs";
        return [Check::warning(VERSION, version, advice), unchecked];
    }
    let component = match plugin::library().map(load) {
        Ok(Ok(())) => Check::ok(COMPONENT, "ompi_info loads it"),
        Ok(Err(why)) => {
            let advice = "see to that, or install tagwire again with this Open MPI on PATH";
            Check::failed(COMPONENT, format!("{why:#}"), advice)
        }
        Err(why) => Check::warning(COMPONENT, why, "do that, if you run MPI programs"),
    };
    [Check::ok(VERSION, version), component]
}

fn load(library: &[u8]) -> Result<()> {
    let folder = cache::folder()?;
    plugin::unpack(library, &folder)?;
    let mut info = Command::new("ompi_info");
    let answer = info.arg("--parsable").env("OMPI_MCA_mca_base_component_path", folder).output();
    let answer = answer.map_err(|why| anyhow::anyhow!("cannot run ompi_info: {why}"))?;
    let listed = String::from_utf8_lossy(&answer.stdout).contains("mca:mtl:tagwire:");
    ensure!(
        listed,
        "ompi_info does not load it: {}",
        String::from_utf8_lossy(&answer.stderr).trim()
    );
    Ok(())
}
