//! The steps from a build with verbs to a port that can carry traffic.

use tagwire::{PortState, RdmaPort, RdmaSurvey};

use super::report::Check;

const STEPS: [&str; 6] = [
    "verbs built in",
    "verbs library",
    "RDMA device",
    "port active",
    "subnet manager",
    "IP address",
];

/// A host without RDMA hardware is healthy, unless the user `insists` on verbs.
pub fn checks(survey: &RdmaSurvey, insists: bool) -> Vec<Check> {
    let mut checks = Vec::new();
    if let Err((trouble, advice)) = walk(survey, &mut checks) {
        let step = STEPS[checks.len()];
        checks.push(match survey.hardware || insists {
            true => Check::failed(step, trouble, advice),
            false if survey.built => Check::skipped(step, "this host has no RDMA device"),
            false => Check::skipped(step, trouble),
        });
        let blocked = STEPS[checks.len()..].iter();
        checks.extend(blocked.map(|name| Check::skipped(name, format!("it comes after {step}"))));
    }
    checks
}

/// Adds the steps that pass. Returns what is wrong at the next, and what to do about it.
fn walk(survey: &RdmaSurvey, checks: &mut Vec<Check>) -> Result<(), (String, String)> {
    let mut pass = |detail| checks.push(Check::ok(STEPS[checks.len()], detail));
    if !survey.built {
        return Err((
            "it is not".into(),
            "build tagwire on Linux, with the feature `verbs`".into(),
        ));
    }
    pass("yes");
    let install = "install rdma-core with its drivers (on Debian: ibverbs-providers)";
    survey.library.as_ref().map_err(|why| (why.to_string(), install.into()))?;
    pass("libibverbs loads");
    let load = "load the adapter's driver and ib_uverbs, until `rdma link` lists the device";
    let advice = if survey.hardware { "make the device usable, as that says" } else { load };
    let ports = survey.ports.as_ref().map_err(|why| (why.to_string(), advice.into()))?;
    let mut ports: Vec<_> = ports.iter().collect();
    pass(&list(&ports, |port| format!("{} ({})", port.name, port.fabric)));

    for obstacle in [PortState::Down, PortState::NoSubnetManager, PortState::NoAddress] {
        let stuck: Vec<_> = ports.extract_if(.., |port| port.state == obstacle).collect();
        let (step, text) = (STEPS[checks.len()], obstacle.to_string());
        let (trouble, advice) = text.split_once("; ").unwrap_or((&text, &text));
        let trouble = list(&stuck, |port| format!("{}: {trouble}", port.name));
        if ports.is_empty() {
            return Err((trouble, advice.into()));
        }
        let infiniband = ports.iter().any(|port| port.fabric == "InfiniBand");
        checks.push(match obstacle {
            _ if !stuck.is_empty() => Check::warning(step, trouble, advice),
            PortState::NoSubnetManager if !infiniband => {
                Check::skipped(step, "Ethernet needs none")
            }
            PortState::NoAddress => Check::ok(step, list(&ports, address)),
            _ => Check::ok(step, list(&ports, |port| port.name.clone())),
        });
    }
    Ok(())
}

fn address(port: &RdmaPort) -> String {
    match (port.ip, port.state) {
        (Some(ip), _) => format!("{} has {ip}", port.name),
        (None, PortState::Ready) => format!("{} needs none", port.name),
        (None, state) => format!("{}: {state}", port.name),
    }
}

fn list(ports: &[&RdmaPort], each: impl Fn(&RdmaPort) -> String) -> String {
    ports.iter().map(|port| each(port)).collect::<Vec<_>>().join(", ")
}
