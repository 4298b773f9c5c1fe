use super::*;

fn with(name: &str, value: &str) -> Settings {
    let mut settings = Settings::default();
    settings.set(name, value).unwrap();
    settings
}

#[test]
fn the_manual_holds_the_table() {
    let row = |s: &Setting| {
        format!("| `{}` | {} | `{}` | {} |\n", s.name, s.values, s.default, s.meaning)
    };
    let table: String = Settings::TABLE.iter().map(row).collect();
    let manual = include_str!("../../docs/settings.md");
    assert!(manual.contains(&format!("|\n{table}\n")), "docs/settings.md should hold:\n{table}");
}

#[test]
fn values_are_read_as_people_type_them() {
    let tcp = with("tagwire_providers", " TCP, \r\n");
    assert!(tcp.allows(ProviderName::Tcp) && tcp.allows(ProviderName::Loopback));
    assert!(!tcp.allows(ProviderName::Shm));
    assert_eq!(with("TAGWIRE_PORTS", "5000 - 5010").ports, Some(5000..=5010));
    assert_eq!(with("TAGWIRE_PORTS", "'5000'").ports, Some(5000..=5000));
    assert_eq!(with("TAGWIRE_UNEXPECTED", "1.5 GiB").unexpected, 3 << 29);
    assert_eq!(with("TAGWIRE_TIMEOUT", "2 Min").timeout, Duration::from_secs(120));
    assert_eq!(with("TAGWIRE_TIMEOUT", "5").timeout, Duration::from_secs(5));
    assert_eq!(with("TAGWIRE_LOG", "Debug").log, LevelFilter::DEBUG);
    assert!(with("TAGWIRE_STATS", "Yes").stats);
    assert_eq!(with("TAGWIRE_REPORT_SIGNAL", "SIGUSR1").report_signal, Some(libc::SIGUSR1));
    assert_eq!(with("TAGWIRE_REPORT_AFTER", "2min").report_after, Some(Duration::from_secs(120)));
    for setting in Settings::TABLE {
        assert_eq!(with(setting.name, " "), Settings::default());
    }
}

#[test]
fn nccl_gets_more_endpoints_than_one_from_limited_ports_only_if_asked() {
    let mut settings = with("TAGWIRE_PORTS", "7000");
    assert_eq!(settings.nccl_threads(), 0);
    settings.set("TAGWIRE_NCCL_THREADS", " 3 ").unwrap();
    assert_eq!(settings.nccl_threads(), 3);
}

#[test]
fn a_bad_value_names_the_valid_ones_and_changes_nothing() {
    let bad: [&[&str]; Settings::TABLE.len()] = [
        &["tpc", "shm,x", ","],
        &["10.0.0.0/33", "10.0.0", "^", "e*h", "fd00::g"],
        &["0", "9-8", "70000", "1-"],
        &["mlx5_0:1", "^rxe0"],
        &["cm"],
        &["tagwire", "tcp;"],
        &["0.0.0.0", "node1", "10.0.0.1:0"],
        &["-1", "many"],
        &["0", "-5", "13h", "nan", "5 parsecs"],
        &["soon"],
        &["1k", "-1g", "99999999999t", "lots"],
        &["17", "-1", "all"],
        &["10ms", "-1", "always"],
        &["kill", "12"],
        &["2"],
        &["loud"],
    ];
    for (setting, values) in Settings::TABLE.iter().zip(bad) {
        for value in values {
            let mut settings = Settings::default();
            let error = settings.set(setting.name, value).unwrap_err().to_string();
            assert!(error.contains(setting.name) && error.contains(setting.values), "{error}");
            assert_eq!(settings, Settings::default());
        }
    }
}

#[test]
fn an_unknown_name_is_fatal_only_when_set_by_a_program() {
    let variables = [("TAGWIRE_STAT", "1"), ("TAGWIRE_TIMEOUT", "3s"), ("HOME", "/")];
    let settings =
        Settings::from_variables(variables.map(|(n, v)| (n.into(), v.into())).into_iter());
    let mut settings = settings.unwrap();
    assert_eq!(settings.timeout, Duration::from_secs(3));
    assert_eq!(settings.unknown, ["TAGWIRE_STAT"]);
    assert!(settings.set("TAGWIRE_STAT", "1").unwrap_err().to_string().contains("TAGWIRE_STATS"));
}

#[test]
fn interfaces_are_chosen_by_name_and_subnet() {
    let host = [("lo", "127.0.0.1"), ("enP1", "10.1.0.5"), ("ib0", "10.2.0.5"), ("ib1", "fd00::5")];
    for (value, expected) in [
        ("all", "lo enP1 ib0 ib1"),
        ("enP1, ib*", "enP1 ib0 ib1"),
        ("^lo,ib0", "enP1 ib1"),
        ("^lo, ^ib0", "enP1 ib1"),
        ("10.0.0.0/8,^ib0", "enP1"),
        ("FD00::/64,127.0.0.1", "lo ib1"),
    ] {
        let filter = with("TAGWIRE_IFACE", value).interfaces;
        let chosen = host.iter().filter(|(name, ip)| filter.allows(name, ip.parse().unwrap()));
        assert_eq!(chosen.map(|(name, _)| *name).collect::<Vec<_>>().join(" "), expected);
    }
}
