use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{SockAddr, Socket};

use super::{door::MAX_VISITORS, *};
use crate::{
    Address, Error, ErrorKind,
    provider::contract::{Descriptors, LinkIndex},
};

const SLOT: u32 = 77;

struct Side {
    board: Switchboard,
    address: Address,
    place: SockAddr,
    ups: Vec<(LinkIndex, Option<u32>, Address)>,
    failures: Vec<Error>,
}

fn loopback() -> SockAddr {
    SocketAddr::from(([127, 0, 0, 1], 0)).into()
}

fn bound(place: &SockAddr) -> (Socket, SockAddr) {
    let socket = open(place.domain()).unwrap();
    socket.bind(place).unwrap();
    let place = socket.local_addr().unwrap();
    (socket, place)
}

fn readable(descriptor: impl std::os::fd::AsFd, wait: Duration) -> bool {
    let wait = Timespec::try_from(wait).unwrap();
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&wait)) == Ok(1)
}

impl Side {
    fn new() -> Self {
        Self::with(&loopback(), 1024, None, Duration::from_secs(60))
    }

    fn with(place: &SockAddr, backlog: i32, job_key: Option<&[u8]>, timeout: Duration) -> Self {
        let (listener, place) = bound(place);
        listener.listen(backlog).unwrap();
        let address = Address::random().unwrap();
        let me = Identity { address: address.clone(), job_key: job_key.map(Vec::from) };
        let board = Switchboard::new(vec![listener], Arc::new(me), timeout).unwrap();
        Self { board, address, place, ups: Vec::new(), failures: Vec::new() }
    }

    fn dial(&mut self, to: &Side) -> LinkIndex {
        self.board.dial(vec![to.place.clone()], &to.address, SLOT)
    }

    /// Polls only when a sleeper would have woken, so that a lost wake-up fails the test.
    fn step(&mut self) {
        let due = self.board.doze() == Some(Duration::ZERO);
        if !due && !readable(self.board.descriptors().traffic, Duration::from_millis(1)) {
            return;
        }
        let mut events = Vec::new();
        self.board.poll(&mut events);
        for event in events {
            match event {
                Event::Up { link, dialed, address } => self.ups.push((link, dialed, address)),
                Event::Failed { why, slot, .. } => {
                    assert_eq!(slot, SLOT);
                    self.failures.push(why);
                }
                Event::Ready { .. } => {}
            }
        }
    }

    fn stranger(&self) -> TcpStream {
        TcpStream::connect(self.place.as_socket().unwrap()).unwrap()
    }
}

#[track_caller]
fn run<const N: usize>(mut sides: [&mut Side; N], mut done: impl FnMut(&[&mut Side; N]) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !done(&sides) {
        assert!(Instant::now() < deadline, "stuck; failures: {:?}", sides[0].failures);
        sides.iter_mut().for_each(|side| side.step());
    }
}

#[track_caller]
fn failure(dialer: &mut Side, other: &mut Side) -> Error {
    run([dialer, other], |[dialer, _]| !dialer.failures.is_empty());
    assert!(dialer.ups.is_empty() && other.ups.is_empty());
    dialer.failures.remove(0)
}

#[track_caller]
fn connect(dialer: &mut Side, acceptor: &mut Side) {
    run([dialer, acceptor], |[a, b]| !a.ups.is_empty() && !b.board.unfinished());
    assert_eq!((dialer.ups.len(), acceptor.ups.len()), (1, 1));
}

#[test]
fn a_link_names_both_ends_and_keeps_the_bytes_behind_the_handshake() {
    let (mut a, mut b) = (Side::new(), Side::new());
    let link = a.dial(&b);
    assert!(readable(b.board.descriptors().doorstep, Duration::from_secs(30)));
    run([&mut a, &mut b], |[_, b]| !b.ups.is_empty());
    b.board.socket(0).send(b"early").unwrap();
    connect(&mut a, &mut b);
    assert_eq!(a.ups, [(link, Some(SLOT), b.address.clone())]);
    assert_eq!(b.ups, [(0, None, a.address.clone())]);
    assert!(!a.board.unfinished() && a.board.doze().is_none());

    let mut bytes = [0; 16];
    assert!(readable(a.board.socket(link), Duration::from_secs(30)));
    assert_eq!(a.board.socket(link).read(&mut bytes).unwrap(), 5);

    b.step();
    a.board.close(link);
    assert!(readable(b.board.descriptors().traffic, Duration::from_secs(30)));
    assert!(!readable(b.board.descriptors().doorstep, Duration::ZERO));
}

#[test]
fn job_keys_must_be_equal() {
    let side = |key| Side::with(&loopback(), 8, key, Duration::from_secs(60));
    let keys = [None, Some(&b""[..]), Some(b"one"), Some(b"two")];
    for (ours, theirs) in keys.iter().flat_map(|a| keys.iter().map(move |b| (*a, *b))) {
        let (mut a, mut b) = (side(ours), side(theirs));
        a.dial(&b);
        if ours == theirs {
            connect(&mut a, &mut b);
        } else {
            assert_eq!(failure(&mut a, &mut b).kind(), ErrorKind::Access);
        }
    }
}

#[test]
fn a_failure_names_every_place_and_its_cause() {
    let (mut a, mut wrong) = (Side::new(), Side::new());
    let (_unheard, closed) = bound(&loopback());
    let port = closed.as_socket().unwrap().port();
    a.board.dial(vec![closed, wrong.place.clone()], &Address::random().unwrap(), SLOT);
    let error = failure(&mut a, &mut wrong);
    assert_eq!(error.kind(), ErrorKind::PeerLost);
    for words in [&format!("127.0.0.1 port {port}: connection refused"), "another endpoint"] {
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_closed_dial_reports_nothing() {
    let mut a = Side::new();
    let link = a.board.dial(Vec::new(), &a.address, SLOT);
    a.board.close(link);
    a.step();
    assert!(a.failures.is_empty() && !a.board.unfinished());
}

#[test]
fn other_programs_and_versions_are_named() {
    for (greeting, words) in [(&b"SSH-"[..], "another program"), (b"tagwire\x09", "version 9")] {
        let (mut a, foreign) = (Side::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        a.board.dial(vec![foreign.local_addr().unwrap().into()], &a.address, SLOT);
        let mut connection = foreign.accept().unwrap().0;
        connection.write_all(greeting).unwrap();
        let error = failure(&mut a, &mut Side::new());
        assert!(error.to_string().contains(words), "{error}");
    }
}

/// Linux drops connection requests to a listener whose backlog is full.
#[cfg(target_os = "linux")]
fn black_hole() -> (Side, TcpStream) {
    let hole = Side::with(&loopback(), 0, None, Duration::from_secs(60));
    let filler = hole.stranger();
    assert!(readable(hole.board.descriptors().doorstep, Duration::from_secs(30)));
    (hole, filler)
}

#[test]
#[cfg(target_os = "linux")]
fn bad_candidates_give_way_to_the_right_one() {
    let (mut a, mut b, mut wrong) = (Side::new(), Side::new(), Side::new());
    let ((hole, _filler), mute) = (black_hole(), Side::new());
    let places = [&hole, &wrong, &mute, &b].map(|side| side.place.clone());
    a.board.dial(places.into(), &b.address, SLOT);
    run([&mut a, &mut b, &mut wrong], |[a, ..]| !a.ups.is_empty());
    assert_eq!((b.ups.len(), wrong.ups.len()), (1, 0));
}

#[test]
#[cfg(target_os = "linux")]
fn a_silent_host_times_out() {
    let mut a = Side::with(&loopback(), 8, None, Duration::from_secs(1));
    let (hole, _filler) = black_hole();
    a.dial(&hole);
    assert!(failure(&mut a, &mut Side::new()).to_string().contains("TAGWIRE_TIMEOUT"));
}

#[test]
fn a_stopped_acceptor_is_awaited_and_admits_one_of_the_attempts() {
    let mut a = Side::with(&loopback(), 8, None, Duration::from_secs(1));
    let with_its_udp_port = |b: Side| Some((UdpSocket::bind(b.place.as_socket()?).ok()?, b));
    let (_held, mut b) = std::iter::repeat_with(Side::new).find_map(with_its_udp_port).unwrap();
    a.board.dial(vec![b.place.clone(); 3], &b.address, SLOT);
    let start = Instant::now();
    run([&mut a], |_| start.elapsed() > Duration::from_millis(2500));
    connect(&mut a, &mut b);
}

#[test]
fn a_stopped_dialer_that_was_shown_out_dials_again() {
    let (mut a, mut b) = (Side::new(), Side::with(&loopback(), 8, None, Duration::from_secs(1)));
    a.dial(&b);
    run([&mut b], |[b]| b.board.unfinished());
    run([&mut b], |[b]| !b.board.unfinished());
    connect(&mut a, &mut b);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_unix_backlog_is_retried() {
    let name = format!("\0tagwire-test-{:x}", Address::random().unwrap().id());
    let mut b = Side::with(&SockAddr::unix(name).unwrap(), 0, None, Duration::from_secs(60));
    let mut a = Side::new();
    (0..5).for_each(|_| _ = a.dial(&b));
    run([&mut a, &mut b], |[a, b]| a.ups.len() == 5 && b.ups.len() == 5);
}

#[test]
fn strangers_hold_few_descriptors_and_block_nobody() {
    let (mut a, mut b) = (Side::new(), Side::new());
    drop(b.stranger());
    let mut noisy = b.stranger();
    noisy.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let silent: Vec<_> = (0..2 * MAX_VISITORS).map(|_| b.stranger()).collect();
    a.dial(&b);
    run([&mut a, &mut b], |[a, _]| !a.ups.is_empty());
    assert_eq!(b.ups.len(), 1);
    let held = || silent.iter().filter(|stream| !readable(stream, Duration::ZERO)).count();
    run([&mut b], |_| held() <= MAX_VISITORS && readable(&noisy, Duration::ZERO));
    drop(silent);
    run([&mut b], |[b]| !b.board.unfinished());
}

#[test]
fn the_descriptor_limit_is_named_and_outlived() {
    if !crate::testing::in_own_process(&[]) {
        return;
    }
    use rustix::process::{Resource, Rlimit, setrlimit};
    setrlimit(Resource::Nofile, Rlimit { current: Some(50), maximum: Some(50) }).unwrap();
    let (mut a, mut b) = (Side::new(), Side::new());
    let mut hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/").ok()).collect();

    a.dial(&b);
    assert!(failure(&mut a, &mut b).to_string().contains("this process is at its limit of 50"));

    hoard.pop();
    a.dial(&b);
    run([&mut b], |[b]| b.board.unfinished());
    let Descriptors { doorstep, traffic } = b.board.descriptors();
    assert!(!readable(doorstep, Duration::ZERO) && !readable(traffic, Duration::ZERO));
    assert!(failure(&mut a, &mut b).to_string().contains("the peer is at its limit of 50"));

    a.dial(&b);
    run([&mut b], |[b]| b.board.unfinished());
    drop(hoard);
    connect(&mut a, &mut b);
}
