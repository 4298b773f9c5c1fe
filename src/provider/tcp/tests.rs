use std::{io::Write, ops::Range, ptr::NonNull};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{habit::Habit, *};
use crate::{Cursor, Error, ErrorKind, frame::MIN_BODY, provider::framing};

/// Records what a provider reports. It has a place for the bodies of odd-numbered frames.
#[derive(Default)]
struct Recorder {
    ups: Vec<(LinkIndex, Option<Slot>, Address)>,
    downs: Vec<Error>,
    frames: Vec<(u32, Vec<u8>)>,
    place: Vec<u8>,
    landed: usize,
    abandoned: bool,
}

impl Sink for Recorder {
    fn up(&mut self, link: LinkIndex, dialed: Option<Slot>, address: &Address) -> Slot {
        self.ups.push((link, dialed, address.clone()));
        9
    }

    fn down(&mut self, _: LinkIndex, slot: Slot, why: Error) {
        assert_eq!(slot, 9);
        self.downs.push(why);
    }

    fn frame(&mut self, _: LinkIndex, slot: Slot, header: &Header, body: &[u8]) {
        assert!(slot == 9 && self.downs.is_empty());
        self.frames.push((header.id, body.to_vec()));
    }

    fn landing(&mut self, _: LinkIndex, _: Slot, header: &Header, len: usize) -> Option<*mut u8> {
        (header.id % 2 == 1 && !self.abandoned).then(|| {
            self.place.resize(len, 0);
            self.place.as_mut_ptr()
        })
    }

    fn landed(&mut self, _: LinkIndex, _: Slot, header: &Header, _: usize) {
        self.landed += 1;
        self.frames.push((header.id, std::mem::take(&mut self.place)));
    }

    fn sated(&mut self) -> bool {
        false
    }
}

struct Side {
    tcp: Tcp,
    address: Address,
    seen: Recorder,
}

fn settings(pairs: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    for (name, value) in [("TAGWIRE_IFACE", "127.0.0.1")].iter().chain(pairs) {
        settings.set(name, value).unwrap();
    }
    settings
}

fn header(id: u32) -> Header {
    Header { id, ..Header::default() }
}

fn payload(id: u32, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|byte| byte ^ id as u8).collect();
    period.repeat(len / 251 + 1)[..len].to_vec()
}

impl Side {
    fn new(settings: &Settings) -> Self {
        Self::at(settings, Address::random().unwrap())
    }

    fn at(settings: &Settings, address: Address) -> Self {
        let bound = Tcp::bind(settings, address.place()).unwrap();
        let address = bound.advertise(address);
        let me = Arc::new(Identity { address: address.clone(), job_key: None });
        Self { tcp: Tcp::new(bound, me, settings).unwrap(), address, seen: Recorder::default() }
    }

    /// Polls only when a sleeper would have woken, so that a lost wake-up fails the test.
    fn step(&mut self) {
        let due = self.tcp.doze() == Some(Duration::ZERO);
        let traffic = self.tcp.descriptors().unwrap().traffic;
        let wait = Timespec { tv_sec: 0, tv_nsec: 200_000 };
        if due || poll(&mut [PollFd::new(&traffic, PollFlags::IN)], Some(&wait)) == Ok(1) {
            self.tcp.poll(&mut self.seen, true);
        }
    }

    fn send_buffer(&mut self, id: u32, buffer: Buffer) -> bool {
        // SAFETY: callers keep the buffer's memory alive.
        self.tcp.send(0, &header(id), &unsafe { Body::new(&buffer, 0, buffer.len()) })
    }

    fn send(&mut self, id: u32, len: usize) -> bool {
        self.send_buffer(id, payload(id, len)[..].into())
    }

    /// Sends until the link is full, and returns the number of frames.
    fn fill(&mut self) -> u32 {
        (0..).find(|&id| !self.send(id, 100_000)).unwrap()
    }

    fn write_raw(&self, bytes: &[u8]) {
        self.tcp.board.socket(0).write_all(bytes).unwrap();
    }

    #[track_caller]
    fn assert_got(&self, ids: Range<u32>, len: impl Fn(u32) -> usize) {
        assert_eq!(self.seen.frames.len(), ids.len());
        for (id, frame) in ids.zip(&self.seen.frames) {
            assert!(*frame == (id, payload(id, len(id))), "frame {id} differs");
        }
    }
}

#[track_caller]
fn run<const N: usize>(
    mut sides: [&mut Side; N],
    mut done: impl FnMut(&mut [&mut Side; N]) -> bool,
) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !done(&mut sides) {
        assert!(Instant::now() < deadline, "stuck; links down: {:?}", sides[0].seen.downs);
        sides.iter_mut().for_each(|side| side.step());
    }
}

fn join(mut a: Side, mut b: Side) -> (Side, Side) {
    assert_eq!(a.tcp.routes(&b.address), 1);
    a.tcp.dial(&b.address, 0, 9);
    run([&mut a, &mut b], |[a, _]| !a.seen.ups.is_empty());
    assert_eq!(a.seen.ups, [(0, Some(9), b.address.clone())]);
    assert_eq!(b.seen.ups, [(0, None, a.address.clone())]);
    (a, b)
}

fn pair(pairs: &[(&str, &str)]) -> (Side, Side) {
    join(Side::new(&settings(pairs)), Side::new(&settings(pairs)))
}

#[test]
fn frames_of_all_sizes_cross_in_order_both_ways() {
    const SIZES: [usize; 11] =
        [0, 1, 8, 1000, MIN_BODY, SMALL_BODY, SMALL_BODY + 1, 65_500, 3, 300_000, MAX_BODY];
    let len = |id: u32| SIZES[id as usize % SIZES.len()];
    let (mut a, mut b) = pair(&[]);
    let mut next = [0, 0];
    run([&mut a, &mut b], |sides| {
        for (side, next) in sides.iter_mut().zip(&mut next) {
            while *next < 220 && side.send(*next, len(*next)) {
                *next += 1;
            }
        }
        sides.iter().all(|side| side.seen.frames.len() == 220)
    });
    for side in [a, b] {
        side.assert_got(0..220, len);
        assert!(side.seen.landed >= 20 && !side.tcp.unfinished());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn signals_interrupt_nothing() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static SIGNALS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: libc::c_int) {
        SIGNALS.fetch_add(1, Relaxed);
    }
    if !crate::testing::in_own_process(&[]) {
        return;
    }
    // SAFETY: the structs are valid when zeroed, and the handler only counts.
    unsafe {
        // Rust ignores SIGPIPE, but a C host does not.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = count as *const () as usize;
        libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
        let mut event: libc::sigevent = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGALRM);
        event.sigev_notify_thread_id = libc::gettid();
        let (mut timer, tick) =
            (std::mem::zeroed(), libc::timespec { tv_sec: 0, tv_nsec: 100_000 });
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        let often = libc::itimerspec { it_interval: tick, it_value: tick };
        libc::timer_settime(timer, 0, &often, std::ptr::null_mut());
    }
    frames_of_all_sizes_cross_in_order_both_ways();
    a_failed_write_keeps_what_has_arrived();
    assert!(SIGNALS.load(Relaxed) > 10);
}

#[test]
fn a_lone_frame_leaves_at_once_and_a_burst_is_held() {
    let (mut a, mut b) = pair(&[]);
    assert!(a.send(0, 8) && !a.tcp.unfinished());
    assert!(a.send(1, 8) && a.send(2, 8) && a.tcp.unfinished());
    run([&mut b], |[b]| !b.seen.frames.is_empty());
    b.assert_got(0..1, |_| 8);
    a.tcp.flush();
    assert!(a.send(3, 8) && !a.tcp.unfinished());
    run([&mut b], |[b]| b.seen.frames.len() == 4);
    b.assert_got(0..4, |_| 8);
}

#[test]
fn quick_polls_alone_find_new_and_cooled_links() {
    let (mut a, mut b) = (Side::new(&settings(&[])), Side::new(&settings(&[])));
    let spin = |a: &mut Side, b: &mut Side, done: fn(&Side, &Side) -> bool| {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !done(a, b) {
            assert!(Instant::now() < deadline);
            a.tcp.poll(&mut a.seen, false);
            b.tcp.poll(&mut b.seen, false);
        }
    };
    spin(&mut a, &mut b, |_, b| b.tcp.idle_polls > 0);
    a.tcp.dial(&b.address, 0, 9);
    spin(&mut a, &mut b, |a, b| !a.seen.ups.is_empty() && b.tcp.active.is_empty());
    assert!(a.send(0, 8));
    spin(&mut a, &mut b, |_, b| !b.seen.frames.is_empty());
}

#[test]
fn a_followed_frame_leaves_with_the_next() {
    let (mut a, mut b) = pair(&[]);
    assert!(a.tcp.send(0, &header(0), &Body::of(&[]).followed(true)) && a.tcp.unfinished());
    assert!(a.send(1, 0) && !a.tcp.unfinished());
    run([&mut b], |[b]| b.seen.frames.len() == 2);
}

#[test]
fn a_receipt_waits_for_a_habitual_reply_but_not_through_a_sleep_or_a_close() {
    let (mut a, mut b) = pair(&[]);
    let mut send_receipt = |habit: fn() -> Habit, then: fn(&mut Side)| {
        a.tcp.flush();
        a.tcp.links[0].as_mut().unwrap().habit = habit();
        let receipt = Header { flags: Header::RECEIPT, ..header(0) };
        assert!(a.tcp.send(0, &receipt, &Body::of(&[])));
        let waited = a.tcp.unfinished();
        then(&mut a);
        run([&mut b], |[b]| !b.seen.frames.is_empty());
        b.seen.frames.clear();
        waited
    };
    assert!(!send_receipt(Habit::default, |_| {}));
    assert!(send_receipt(Habit::established, |a| _ = a.tcp.drained()));
    assert!(send_receipt(Habit::established, |a| while a.tcp.doze() == Some(Duration::ZERO) {
        a.tcp.poll(&mut a.seen, true);
    }));
    assert!(send_receipt(Habit::established, |a| while a.tcp.unfinished() {
        a.tcp.poll(&mut a.seen, false);
    }));
    assert!(send_receipt(Habit::established, |a| assert!(a.send(1, 0) && !a.tcp.unfinished())));
}

#[test]
fn a_link_that_was_read_directly_for_long_is_watched_again_when_needed() {
    let (mut a, mut b) = pair(&[]);
    let echo = |from: &mut Side, to: &mut Side| {
        let deadline = Instant::now() + Duration::from_secs(60);
        assert!(from.send(0, 8));
        from.tcp.flush();
        while to.seen.frames.pop().is_none() {
            assert!(Instant::now() < deadline);
            to.tcp.poll(&mut to.seen, false);
        }
    };
    // After cooling.
    (0..100).for_each(|_| echo(&mut a, &mut b));
    (0..5000).for_each(|_| _ = b.tcp.poll(&mut b.seen, false));
    echo(&mut a, &mut b);
    // In sleep.
    (0..100).for_each(|_| echo(&mut a, &mut b));
    (0..3).for_each(|_| b.step());
    assert!(a.send(0, 8));
    run([&mut b], |[b]| b.seen.frames.pop().is_some());
    // For room.
    (0..100).for_each(|_| echo(&mut a, &mut b));
    let frames = b.fill() as usize;
    run([&mut a], |[a]| {
        b.tcp.poll(&mut b.seen, false);
        a.seen.frames.len() == frames
    });
}

#[test]
fn a_stream_may_be_cut_at_any_byte() {
    let (a, mut b) = pair(&[]);
    let len = |id| id as usize * 3;
    let frame = |id| {
        let padding = framing::padding(id as usize % 3 * 20);
        [padding, &framing::encode(&header(id), len(id)), &payload(id, len(id))].concat()
    };
    let stream: Vec<u8> = (0..12).flat_map(frame).collect();
    for step in [1, 5, 27, 29, 61] {
        for piece in stream.chunks(step) {
            a.write_raw(piece);
            b.tcp.poll(&mut b.seen, true);
        }
        run([&mut b], |[b]| b.seen.frames.len() == 12);
        b.assert_got(0..12, len);
        b.seen.frames.clear();
    }
}

#[test]
fn the_rest_of_an_abandoned_body_is_skipped() {
    let (mut a, mut b) = pair(&[]);
    a.write_raw(&[&framing::encode(&header(1), 9000)[..], &[7; 1000]].concat());
    run([&mut b], |[b]| b.seen.place.get(999) == Some(&7));
    b.seen.abandoned = true;
    a.write_raw(&[7; 8000]);
    assert!(a.send(2, 8));
    run([&mut b], |[b]| b.seen.frames.len() == 2);
    assert_eq!(b.seen.frames, [(1, [&[7; 1000][..], &[0; 8000]].concat()), (2, payload(2, 8))]);
}

#[test]
fn a_body_moves_to_a_place_that_turns_up_midway() {
    let (a, mut b) = pair(&[]);
    let body = payload(1, MAX_BODY);
    b.seen.abandoned = true;
    a.write_raw(&[&framing::encode(&header(1), body.len())[..], &body[..1000]].concat());
    (0..20).for_each(|_| b.step());
    b.seen.abandoned = false;
    for piece in body[1000..].chunks(20_000) {
        a.write_raw(piece);
        b.step();
    }
    run([&mut b], |[b]| b.seen.landed == 1);
    b.assert_got(1..2, |_| MAX_BODY);
}

#[test]
fn in_a_burst_the_end_of_a_long_frame_waits_for_the_next_write() {
    let (mut a, mut b) = pair(&[]);
    let packet = |side: &Side| outbox::packet_len(side.tcp.board.socket(0));
    let mut lens = vec![8, packet(&a)];
    assert!(a.send(0, lens[0]) && a.send(1, lens[1]) && !a.tcp.unfinished(), "this is no burst");
    run([&mut b], |[b]| b.seen.frames.len() == 2);
    a.tcp.links[0].as_mut().unwrap().wrote_long_at = Some(Instant::now() + Duration::from_secs(60));
    lens.push(packet(&a));
    assert!(a.send(2, lens[2]) && a.tcp.unfinished());
    run([&mut a, &mut b], |[_, b]| b.seen.frames.len() == 3);
    b.assert_got(0..3, |id| lens[id as usize]);
}

#[test]
fn an_oversized_frame_ends_the_link() {
    let (a, mut b) = pair(&[]);
    a.write_raw(&framing::encode(&header(0), MAX_BODY + 1));
    run([&mut b], |[b]| !b.seen.downs.is_empty());
    assert!(b.seen.frames.is_empty() && !b.send(0, 8));
}

#[test]
fn a_cursor_is_read_once_and_only_if_its_frame_is_taken() {
    struct Counting(usize);
    impl Cursor for Counting {
        fn pack(&mut self, _: usize, piece: &mut [u8]) {
            self.0 += 1;
            piece.fill(self.0 as u8);
        }
        fn unpack(&mut self, _: usize, _: &[u8]) {}
    }
    let (mut a, mut b) = pair(&[]);
    let mut cursor = Counting(0);
    let buffer = Buffer::cursor(NonNull::from(&mut cursor), 100_000);
    let taken = (0..).find(|&id| !a.send_buffer(id, buffer)).unwrap() as usize;
    assert_eq!(cursor.0, taken);
    run([&mut a, &mut b], |[_, b]| b.seen.frames.len() == taken);
    assert!(b.seen.frames.iter().all(|(id, body)| *body == [(id + 1) as u8; 100_000]));
}

#[test]
fn a_failed_write_keeps_what_has_arrived() {
    let (mut a, mut b) = pair(&[]);
    assert!(a.send(0, 50_000));
    run([&mut a], |[a]| a.tcp.drained());
    a.tcp.close(0);
    b.fill();
    run([&mut b], |[b]| !b.seen.downs.is_empty());
    b.assert_got(0..1, |_| 50_000);
    assert_eq!(b.seen.downs[0].kind(), ErrorKind::PeerLost);
    assert!(b.tcp.drained() && !b.tcp.unfinished());
}

#[test]
fn a_drained_link_loses_nothing_when_closed_with_unread_input() {
    let (mut a, mut b) = pair(&[]);
    let frames = a.fill();
    assert!(!a.tcp.drained());
    run([&mut a, &mut b], |[a, _]| a.tcp.drained());
    assert!(b.send(0, 8));
    drop(a);
    run([&mut b], |[b]| !b.seen.downs.is_empty());
    b.assert_got(0..frames, |_| 100_000);
}

#[test]
fn a_stopped_peer_with_a_full_window_is_not_lost() {
    let (mut a, mut b) = pair(&[("TAGWIRE_TIMEOUT", "1s")]);
    let (frames, start) = (a.fill(), Instant::now());
    run([&mut a], |_| start.elapsed() > Duration::from_secs(5));
    assert_eq!(a.seen.downs, []);
    run([&mut a, &mut b], |[_, b]| b.seen.frames.len() == frames as usize);
    b.assert_got(0..frames, |_| 100_000);
}

#[test]
#[cfg(target_os = "linux")]
fn a_silent_host_is_lost_whether_the_link_is_idle_or_sending() {
    if !crate::testing::in_own_network() {
        return;
    }
    let ip = |line: &str| {
        assert!(std::process::Command::new("ip").args(line.split(' ')).status().unwrap().success())
    };
    ip("link set lo up");
    let (mut sending, mut idle) = pair(&[("TAGWIRE_TIMEOUT", "1s"), ("TAGWIRE_IFACE", "all")]);
    ip("link set lo down");
    assert!(sending.send(0, 8));
    run([&mut sending, &mut idle], |sides| sides.iter().all(|side| !side.seen.downs.is_empty()));
    for side in [sending, idle] {
        assert!(
            side.seen.downs[0].to_string().contains("TAGWIRE_TIMEOUT"),
            "{:?}",
            side.seen.downs
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_server_restarts_on_its_address() {
    // Bound but not listening: it keeps other tests off the port, and lets the server on.
    let keeper = crate::provider::sockets::open(socket2::Domain::IPV4).unwrap();
    keeper.set_reuse_address(true).unwrap();
    keeper.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = keeper.local_addr().unwrap().as_socket().unwrap().port();
    let address = Address::server(&format!("127.0.0.1:{port}"), b"secret").unwrap();
    for _ in 0..2 {
        let (mut client, server) =
            join(Side::new(&settings(&[])), Side::at(&settings(&[]), address.clone()));
        assert_eq!(server.address, address);
        drop(server);
        run([&mut client], |[client]| !client.seen.downs.is_empty());
    }
}

#[test]
fn settings_that_cannot_be_met_say_why() {
    let taken = Side::new(&settings(&[]));
    let port = taken.address.tcp_port().unwrap().to_string();
    for (setting, words) in [
        (("TAGWIRE_PORTS", &port[..]), "is in use"),
        (("TAGWIRE_IFACE", "nonesuch0"), "127.0.0.1/8"),
    ] {
        let error = Tcp::bind(&settings(&[setting]), None).err().unwrap().to_string();
        assert!(error.contains(setting.0) && error.contains(words), "{error}");
    }
}
