mod case;
mod rig;

use self::{
    case::{Case, KINDS},
    rig::Rig,
};
use super::{Call, Reducer, Reduction};
use crate::{ErrorKind, Segment, atomic::Type};

/// One to nine ranks: on one host, on a host each, and mixed, in blocks and dealt out.
const JOBS: [&str; 17] = [
    "a",
    "aa",
    "..",
    "aaa",
    "a.a",
    "....",
    "aabb",
    "aaaaa",
    ".....",
    "a.bab.",
    "aaabbbc",
    "abababab",
    "aaaaaaaa",
    ".aa...bb.",
    "aaaaaaaaa",
    ".........",
    "a.a.a.a.a",
];

fn hold_to_oracle(rig: &mut Rig, hosts: &str, kind: usize, scale: usize) {
    let case = Case::new(&mut rig.random, kind, hosts.len(), scale);
    for (rank, outcome) in rig.run(&case.calls).into_iter().enumerate() {
        outcome.unwrap_or_else(|error| panic!("{hosts}: {error}: {}", case.name));
        case.check(rank, hosts);
    }
}

#[test]
fn every_call_agrees_with_the_oracle() {
    for hosts in JOBS {
        let mut rig = Rig::new(hosts);
        for scale in [1, 40, 3000, 100_000] {
            for kind in 0..KINDS {
                rig.regroup();
                hold_to_oracle(&mut rig, hosts, kind, scale);
            }
        }
        rig.warm_up();
        for scale in [1, 40, 40, 400, 3000, 20_000, 300_000] {
            (0..KINDS).for_each(|kind| hold_to_oracle(&mut rig, hosts, kind, scale));
        }

        let mut used: Vec<_> =
            rig.endpoints.iter().flat_map(|e| e.stats()).map(|t| t.provider).collect();
        used.sort_unstable();
        used.dedup();
        let shares = hosts.len() > 1 && hosts.contains('a');
        assert_eq!((used.contains(&"shm"), used.contains(&"tcp")), (shares, hosts.contains('.')));
    }
}

#[test]
fn long_calls_go_in_pieces() {
    for hosts in ["aa", "aaa", "..", "...", "aba.b"] {
        let mut rig = Rig::new(hosts);
        (1..KINDS).for_each(|kind| hold_to_oracle(&mut rig, hosts, kind, 4_500_000));
    }
}

#[test]
fn calls_in_flight_end_in_order() {
    let hosts = "ab.ab";
    let mut rig = Rig::new(hosts);
    let cases: Vec<_> =
        (0..60).map(|n| Case::new(&mut rig.random, n % KINDS, hosts.len(), 2000)).collect();
    for rank in 0..hosts.len() {
        cases.iter().for_each(|case| rig.start(rank, &case.calls[rank]));
    }
    for case in &cases {
        for (rank, outcome) in rig.finish(&[0, 1, 2, 3, 4]).into_iter().enumerate() {
            outcome.unwrap();
            case.check(rank, hosts);
        }
    }
    assert!(rig.teams[0].shares_memory());
}

fn all_reduce<T>(data: &mut [T], ty: Type, reduction: Reduction) -> Call {
    let input = Segment { start: data.as_mut_ptr().cast(), len: size_of_val(data) };
    Call::AllReduce { reducer: Reducer::new(ty, reduction).unwrap(), input, output: input.start }
}

#[test]
fn every_rank_gets_the_same_bits_every_time() {
    for (hosts, count) in
        [("aaaaaa", 7), ("aaa", 9000), (".....", 7), ("ab.ba..", 7), ("ab.b", 9000)]
    {
        let mut rig = Rig::new(hosts);
        let mut value = || (rig.random.f32() - 0.5) * 10f32.powi(rig.random.i32(0..8));
        let inputs: Vec<Vec<f32>> =
            hosts.chars().map(|_| (0..count).map(|_| value()).collect()).collect();
        let mut results = Vec::new();
        for _ in 0..2 {
            let mut data = inputs.clone();
            let calls: Vec<_> =
                data.iter_mut().map(|d| all_reduce(d, Type::F32, Reduction::Sum)).collect();
            assert!(rig.run(&calls).iter().all(Result::is_ok));
            results.extend(data);
            rig.warm_up();
        }
        assert!(results.iter().all(|result| *result == results[0]), "{hosts}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn long_doubles_have_an_average() {
    let power_of_two = |exponent: u128, digits: u128| (0x3FFF + exponent) << 64 | digits << 62;
    let mut data = [[power_of_two(1, 0b10)], [power_of_two(2, 0b10)]];
    let calls = data.each_mut().map(|data| all_reduce(data, Type::LongDouble, Reduction::Average));
    assert!(Rig::new("aa").run(&calls).iter().all(Result::is_ok));
    assert_eq!(data, [[power_of_two(1, 0b11)]; 2]);
}

#[test]
fn a_dead_rank_fails_all_the_others() {
    for (round, hosts) in ["aaaaaa", "......", "aab.bb.a"].into_iter().cycle().take(30).enumerate()
    {
        let mut rig = Rig::new(hosts);
        if round % 2 == 1 {
            rig.warm_up();
        }
        let dead = rig.random.usize(..hosts.len());
        rig.endpoints[dead].close();
        let living: Vec<_> = (0..hosts.len()).filter(|&rank| rank != dead).collect();
        for kind in [round / 3 % KINDS, 3] {
            let scale = [100, 700_000][rig.random.usize(..2)];
            let case = Case::new(&mut rig.random, kind, hosts.len(), scale);
            living.iter().for_each(|&rank| rig.start(rank, &case.calls[rank]));
            for outcome in rig.finish(&living) {
                let error = outcome.expect_err(&case.name);
                assert_eq!(error.kind(), ErrorKind::PeerLost, "{hosts}: {error}: {}", case.name);
                assert!(error.to_string().contains(&format!("rank {dead}")), "{hosts}: {error}");
            }
        }
    }
}

#[test]
fn a_death_in_mid_call_gives_the_right_result_or_an_error() {
    for (round, hosts) in ["aaaa", "ab.ab"].into_iter().cycle().take(32).enumerate() {
        let mut rig = Rig::new(hosts);
        assert!(rig.run(&vec![Call::Barrier; hosts.len()]).iter().all(Result::is_ok));
        let case = Case::new(&mut rig.random, 1 + round / 2 % 8, hosts.len(), 1_200_000);
        (0..hosts.len()).for_each(|rank| rig.start(rank, &case.calls[rank]));
        (0..hosts.len()).for_each(|rank| rig.start(rank, &Call::Barrier));
        let dead = rig.random.usize(..hosts.len());
        let mut first = vec![None; hosts.len()];
        for _ in 0..rig.random.usize(..30 * hosts.len()) {
            let rank = rig.random.usize(..hosts.len());
            if first[rank].is_none() {
                first[rank] = rig.step(rank);
            }
        }
        // Dying, unlike closing, does not wait for what was sent to be read.
        for other in 0..hosts.len() {
            rig.endpoints[dead].abort(crate::Peer(other as u32)).unwrap();
        }
        rig.endpoints[dead].close();
        let mut outcomes: Vec<Vec<_>> = first.into_iter().map(Vec::from_iter).collect();
        let living = || (0..hosts.len()).filter(|&rank| rank != dead);
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
        while living().any(|rank| outcomes[rank].len() < 2) {
            assert!(std::time::Instant::now() < deadline, "{hosts} hangs: {}", case.name);
            living().for_each(|rank| outcomes[rank].extend(rig.step(rank)));
        }
        for rank in living() {
            if outcomes[rank][0].is_ok() {
                case.check(rank, hosts);
            }
            assert_eq!(outcomes[rank][1].as_ref().unwrap_err().kind(), ErrorKind::PeerLost);
        }
    }
}

#[test]
fn giving_up_needs_no_help_and_fails_a_late_rank() {
    for (hosts, warm) in [("aaa", false), ("aaa", true), ("...", false), ("aa.b.b", true)] {
        for (kind, scale) in [(3, 100), (3, 2_000_000), (6, 2_000_000)] {
            let mut rig = Rig::new(hosts);
            if warm {
                rig.warm_up();
            }
            let case = Case::new(&mut rig.random, kind, hosts.len(), scale);
            let punctual: Vec<_> = (1..hosts.len()).collect();
            punctual.iter().for_each(|&rank| rig.start(rank, &case.calls[rank]));
            for _ in 0..20 {
                assert!(punctual.iter().all(|&rank| rig.step(rank).is_none()));
            }
            punctual.iter().for_each(|&rank| rig.teams[rank].give_up(ErrorKind::TimedOut.into()));
            for outcome in rig.finish(&punctual) {
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::TimedOut);
            }
            // What the others had sent may be all that the late rank needs.
            rig.start(0, &case.calls[0]);
            let everyone: Vec<_> = (0..hosts.len()).collect();
            punctual.iter().for_each(|&rank| rig.start(rank, &Call::Barrier));
            if rig.finish(&everyone)[0].is_ok() {
                case.check(0, hosts);
            }
            let outcomes = rig.run(&vec![Call::Barrier; hosts.len()]);
            assert_eq!(outcomes[0].as_ref().unwrap_err().kind(), ErrorKind::PeerLost, "{hosts}");
            assert!(outcomes.iter().all(Result::is_err));
        }
    }
}

#[test]
fn ranks_that_make_different_calls_are_told() {
    for (hosts, warm) in [("aaa", true), ("aaa", false), (".....", false)] {
        let mut rig = Rig::new(hosts);
        assert!(rig.run(&vec![Call::Barrier; hosts.len()]).iter().all(Result::is_ok));
        if warm {
            rig.warm_up();
        }
        let mut data = vec![[1i32; 4]; hosts.len()];
        let reduction = |rank| if rank == 2 { Reduction::Max } else { Reduction::Sum };
        let calls: Vec<_> =
            data.iter_mut().zip(0..).map(|(d, r)| all_reduce(d, Type::I32, reduction(r))).collect();
        for outcome in rig.run(&calls) {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Invalid, "{hosts}");
        }
    }
}
