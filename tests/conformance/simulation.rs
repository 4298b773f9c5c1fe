//! Seeded runs in which routes change and break, and peers die, with traffic in flight.
//!
//! `SIM_SEEDS=100000` tries more seeds, and `SIM_FIRST_SEED` starts at one that failed.

use std::panic::{self, AssertUnwindSafe};

use crate::{harness::*, traffic::Traffic};

const ACTIONS: usize = 250;

fn for_each_seed(run: impl FnMut(u64)) {
    for_seeds(seeds(), run);
}

fn for_seeds(count: u64, mut run: impl FnMut(u64)) {
    let first = std::env::var("SIM_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + count {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| run(seed)));
        assert!(outcome.is_ok(), "to repeat this run, set SIM_FIRST_SEED={seed}");
    }
}

/// Runs random traffic, calling `disturb` now and then until the last operation has ended.
fn run(on: Fabric, seed: u64, routes: usize, disturb: impl FnMut(&mut Traffic)) -> Traffic {
    disturbed(Traffic::new(on, seed, routes), disturb)
}

fn disturbed(mut traffic: Traffic, mut disturb: impl FnMut(&mut Traffic)) -> Traffic {
    let rarity = [4, 15, 60][traffic.rng.usize(..3)];
    for step in 0..ACTIONS * 3 {
        match step.cmp(&ACTIONS) {
            std::cmp::Ordering::Less => traffic.act(),
            std::cmp::Ordering::Equal => traffic.receive_the_rest(),
            std::cmp::Ordering::Greater => traffic.world.step(),
        }
        if traffic.rng.u8(..rarity) == 0 {
            disturb(&mut traffic);
        }
    }
    traffic.finish();
    traffic
}

fn reroute(traffic: &mut Traffic, routes: usize) {
    let [a, b] = traffic.pair();
    a.endpoint.reroute(a.peer(&b), traffic.rng.usize(..routes)).unwrap();
}

/// Breaks one route of a pair, for a moment or until its next fault, and leaves it the others.
fn break_a_route(traffic: &mut Traffic, routes: usize) -> usize {
    let ([a, b], network) = (traffic.pair(), &traffic.world.network.clone());
    // The last route never fails: a peer that no dial reaches is rightly declared lost.
    let route = traffic.rng.usize(..routes - 1);
    (0..routes).for_each(|route| network.restore_route(&a.host, &b.host, route));
    let lost = network.break_route(&a.host, &b.host, route);
    if traffic.rng.bool() {
        network.restore_route(&a.host, &b.host, route);
    }
    lost
}

#[apply(simulated)]
fn random_traffic_arrives_once_in_order_and_intact(on: Fabric) {
    for_each_seed(|seed| _ = run(on, seed, 1 + seed as usize % 2, |_| {}));
}

#[apply(over_real_links)]
fn random_traffic_survives_real_links_being_replaced_and_aborted(on: Fabric) {
    for seed in 0..seeds() / 10 {
        run(on, seed, 1, |traffic| match (seed % 3, traffic.pair()) {
            (0, _) => {}
            // Where both have shm and tcp, route 1 is tcp; elsewhere there is no route 1.
            (1, [a, b]) => _ = a.endpoint.reroute(a.peer(&b), traffic.rng.usize(..2)),
            _ => traffic.sever(),
        });
    }
}

#[apply(simulated)]
fn route_changes_in_mid_transfer_lose_nothing(on: Fabric) {
    for_each_seed(|seed| _ = run(on, seed, 3, |traffic| reroute(traffic, 3)));
}

#[apply(simulated)]
fn breaks_in_mid_transfer_lose_nothing_while_a_route_is_left(on: Fabric) {
    let mut lost_frames = 0;
    for_each_seed(|seed| {
        let routes = 2 + seed as usize % 2;
        run(on, seed, routes, |traffic| match traffic.rng.bool() {
            true => lost_frames += break_a_route(traffic, routes),
            false => reroute(traffic, routes),
        });
    });
    assert!(lost_frames as u64 > seeds(), "the breaks hit too little traffic");
}

#[apply(simulated)]
fn a_death_fails_only_the_operations_that_name_the_dead(on: Fabric) {
    for_each_seed(|seed| {
        let mut traffic = Traffic::new(on, seed, 1 + seed as usize % 2);
        let moment = traffic.rng.usize(..ACTIONS);
        (0..moment).for_each(|_| traffic.act());
        traffic.kill_one();
        (moment..ACTIONS).for_each(|_| traffic.act());
        traffic.receive_the_rest();
        traffic.finish();
    });
}

#[apply(simulated)]
fn aborts_and_lost_links_end_every_operation_once_and_let_peers_meet_again(on: Fabric) {
    for_each_seed(|seed| {
        let routes = 1 + seed as usize % 3;
        run(on, seed, routes, |traffic| match traffic.rng.bool() {
            true => traffic.sever(),
            false => reroute(traffic, routes),
        });
    });
}

#[apply(simulated)]
fn a_freeze_only_delays(on: Fabric) {
    for_each_seed(|seed| {
        let mut traffic = Traffic::new(on, seed, 1 + seed as usize % 2);
        for _ in 0..5 {
            let [frozen, _] = traffic.pair();
            frozen.host.freeze();
            (0..ACTIONS / 10).for_each(|_| traffic.act());
            frozen.host.thaw();
            (0..ACTIONS / 10).for_each(|_| traffic.act());
        }
        traffic.receive_the_rest();
        traffic.finish();
    });
}

#[apply(simulated)]
fn the_same_seed_gives_the_same_run(on: Fabric) {
    let fingerprint = |seed| {
        run(on, seed, 3, |traffic| {
            break_a_route(traffic, 3);
            reroute(traffic, 3);
        })
        .world
        .network
        .fingerprint()
    };
    let runs: Vec<_> = (0..10).map(fingerprint).collect();
    assert_eq!(runs, (0..10).map(fingerprint).collect::<Vec<_>>());
    assert!(runs.windows(2).all(|pair| pair[0] != pair[1]));
}

/// Two nodes with a link on route 0 of `routes`, and a transfer that has begun to arrive.
fn mid_transfer(on: Fabric, seed: u64, routes: usize) -> ([Node; 2], [Op; 2]) {
    let world = on.seeded(seed);
    world.network.set_routes(routes);
    let [a, b] = [world.node(), world.node()];
    let ops = [a.send_at(&b, Level::Delivery, &vec![1; 500_000]), b.recv(ANY, 500_000)];
    world.until("the first byte", || (ops[1].memory.read()[0] == 1).then_some(()));
    assert_eq!((world.network.links(&a.host, &b.host), ops[1].outcome()), (vec![0], None));
    ([a, b], ops)
}

#[apply(simulated)]
fn a_reroute_moves_the_traffic_and_frees_the_old_link(on: Fabric) {
    for seed in 0..10 {
        let ([a, b], [sent, received]) = mid_transfer(on, seed, 3);
        let (mover, other) = if seed % 2 == 0 { (&a, &b) } else { (&b, &a) };
        assert_eq!(refusal(mover.endpoint.reroute(mover.peer(other), 3)), ErrorKind::Invalid);
        mover.endpoint.reroute(mover.peer(other), 2).unwrap();
        received.holds(&vec![1; 500_000]);
        sent.ok();
        let links = || a.world.network.links(&a.host, &b.host);
        a.world.until("one link, on the new route", || (links() == [2]).then_some(()));
    }
}

#[apply(simulated)]
fn a_pair_survives_losing_each_route_in_turn(on: Fabric) {
    for seed in 0..10 {
        let ([a, b], [sent, received]) = mid_transfer(on, seed, 2);
        let network = &a.world.network;
        for route in [0, 1, 0, 1] {
            let marker = a.send_with(&b, 1, TAG, &[route as u8], Options::default());
            network.restore_route(&a.host, &b.host, 1 - route);
            network.break_route(&a.host, &b.host, route);
            b.recv(ANY.group(1), 1).holds(&[route as u8]);
            b.reach(&a);
            a.world.linger();
            marker.ok();
        }
        received.holds(&vec![1; 500_000]);
        sent.ok();
    }
}

#[apply(simulated)]
fn losing_the_last_route_fails_both_sides_until_one_is_restored(on: Fabric) {
    for seed in 0..20 {
        let routes = 1 + seed as usize % 2;
        let ([a, b], transfer) = mid_transfer(on, seed, routes);
        let network = &a.world.network;
        for route in 0..routes {
            network.break_route(&a.host, &b.host, route);
        }
        for op in &transfer {
            op.fails(ErrorKind::PeerLost);
        }
        network.restore_route(&a.host, &b.host, routes - 1);
        a.reach(&b);
        b.reach(&a);
    }
}

#[apply(simulated)]
fn crossing_dials_settle_on_one_link(on: Fabric) {
    for_each_seed(|seed| {
        let world = on.seeded(seed);
        world.network.set_routes(1 + seed as usize % 2);
        let [a, b] = [world.node(), world.node()];
        let sent = [a.send(&b, TAG, b"a"), b.send(&a, TAG, b"b")];
        assert_eq!(world.network.links(&a.host, &b.host).len(), 2);
        a.recv(ANY, 1).holds(b"b");
        b.recv(ANY, 1).holds(b"a");
        all_ok(&sent);
        world
            .until("one link", || (world.network.links(&a.host, &b.host).len() == 1).then_some(()));
        a.reach(&b);
        b.reach(&a);
    });
}

#[apply(simulated)]
fn a_send_straight_after_an_abort_arrives_whichever_the_peer_hears_of_first(on: Fabric) {
    let mut refused = 0;
    for_each_seed(|seed| {
        let world = on.seeded(seed);
        world.network.set_routes(1 + seed as usize % 2);
        let [a, b] = [world.node(), world.node()];
        let (first, second) = if seed % 4 < 2 { (&a, &b) } else { (&b, &a) };
        first.reach(second);
        a.endpoint.abort(a.peer(&b)).unwrap();
        let sent = a.send_at(&b, Level::Delivery, b"again");
        // If `b` has yet to hear from the old session, it can take the new one for it and end both.
        if seed % 4 >= 2 && sent.wait().error == Some(ErrorKind::PeerLost) {
            refused += 1;
            world.linger();
            a.send_at(&b, Level::Delivery, b"again").ok();
        } else {
            sent.ok();
        }
        b.recv(ANY, 5).holds(b"again");
    });
    assert!(refused <= 1 + seeds() / 1000, "{refused} sends failed");
}

#[apply(simulated)]
fn lossy_datagrams_route_switches_and_rail_failures_lose_nothing(on: Fabric) {
    let (mut lost_frames, mut datagrams) = (0, 0);
    for_seeds(seeds() / 5, |seed| {
        let world = on.seeded(seed);
        world.network.set_routes(2);
        world.network.stripe();
        world.network.add_datagrams(10);
        let budget = [("TAGWIRE_CONNECTIONS", ["0", "1", "2", ""][seed as usize % 4])];
        let traffic = disturbed(Traffic::in_world(world, seed, &budget), |traffic| {
            match traffic.rng.u8(..4) {
                0 => lost_frames += break_a_route(traffic, 2),
                1 => reroute(traffic, 3),
                _ => traffic.pair()[0].endpoint.tick(),
            }
        });
        datagrams += traffic.world.network.datagrams_sent();
    });
    assert!(
        lost_frames as u64 > seeds() / 20 && datagrams > 20 * seeds(),
        "{lost_frames} {datagrams}"
    );
}

#[apply(simulated)]
fn stripes_survive_breaks_and_route_changes(on: Fabric) {
    for_seeds(seeds() / 3, |seed| {
        let (world, routes) = (on.seeded(seed), 2 + seed as usize % 2);
        world.network.set_routes(routes);
        world.network.stripe();
        disturbed(Traffic::in_world(world, seed, &[]), |traffic| match traffic.rng.u8(..4) {
            0 => _ = break_a_route(traffic, routes),
            1 => reroute(traffic, routes),
            _ => traffic.pair()[0].endpoint.tick(),
        });
    });
}

/// With two datagrams in five lost, the seeds lose each of a short exchange's acknowledgements.
#[apply(simulated)]
fn retransmission_delivers_once_and_then_stops(on: Fabric) {
    for_each_seed(|seed| {
        let world = on.seeded(seed);
        world.network.add_datagrams(40);
        let [a, b] = [(); 2].map(|()| world.node_with(&[("TAGWIRE_CONNECTIONS", "0")], |it| it));
        let sent = [0, 1, 2].map(|n| a.send(&b, TAG, &payload(n, 3000 * n)));
        (0..3).for_each(|n| _ = b.recv(ANY, 6000).holds(&payload(n, 3000 * n)));
        all_ok(&sent);
        let surplus = b.recv(ANY, 6000);
        // Longer than the longest pause between two tries.
        world.until("silence", || {
            let before = world.network.datagrams_sent();
            world.network.pass_time(50_000);
            (0..100).for_each(|_| world.step());
            (world.network.datagrams_sent() == before).then_some(())
        });
        surplus.assert_pending();
        assert_eq!(world.network.links(&a.host, &b.host), []);
    });
}
