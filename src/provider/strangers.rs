//! What callers without the token can make a real endpoint hold, on each socket that it listens on.

use std::{
    io::IoSlice,
    mem::MaybeUninit,
    net::UdpSocket,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use bytemuck::bytes_of;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use socket2::{SockAddr, Socket, Type};

use super::{
    reliable::wire::{self, Head},
    sockets::{Handshake, Hello},
};
use crate::{Endpoint, Filter, Options, Settings, Tag, testing::in_own_process};

const CALLERS: usize = 240;
const MOST_DESCRIPTORS: usize = 64;
const DEADLINE: Duration = Duration::from_secs(120);

fn open(provider: &str) -> Endpoint {
    let mut settings = Settings::default();
    settings.set("TAGWIRE_IFACE", "127.0.0.1").unwrap();
    settings.set("TAGWIRE_PROVIDERS", provider).unwrap();
    Endpoint::builder().settings(settings).auto_progress(true).build().unwrap()
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

fn heap() -> usize {
    // SAFETY: it only reads the allocator's counts.
    let counts = unsafe { libc::mallinfo2() };
    counts.uordblks + counts.hblkhd
}

/// The most that an eavesdropper has: a real peer's first message.
fn overheard(endpoint: &Endpoint) -> Hello {
    Handshake::hello(endpoint.address(), [7; 16]).1
}

/// Checks that nothing has been delivered, and that a real peer still gets through.
fn only_a_peer_is_heard(endpoint: &Endpoint, provider: &str) {
    assert_eq!(endpoint.stats(), []);
    let (peer, anything) = (open(provider), Filter::new(Tag::bits(0)).ignore(u64::MAX));
    let to = peer.insert(endpoint.address()).unwrap();
    peer.inject(to, 0, Tag::bits(7), b"genuine", Options::default()).unwrap();
    let mut found = None;
    let heard = endpoint.wait_until(Some(DEADLINE), || {
        endpoint.progress();
        found = endpoint.peek(anything).unwrap();
        found.is_some()
    });
    assert!(heard, "strangers kept a peer out");
    assert_eq!(found.map(|message| (message.tag, message.len)), Some((Tag::bits(7), 7)));
}

fn besiege(endpoint: &Endpoint, provider: &str, place: &SockAddr) {
    let (idle_descriptors, idle_heap) = (descriptors(), heap());
    let hello = overheard(endpoint);
    let openings = [&[][..], &bytes_of(&hello)[..20], bytes_of(&hello), &[0xFF; 1000]];
    let call = |number: usize| {
        let socket = Socket::new(place.domain(), Type::STREAM, None).unwrap();
        socket.connect(place).unwrap();
        let (files, mut space) = ([socket.as_fd(); 8], [MaybeUninit::uninit(); 128]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        // Descriptors that are pressed on the endpoint must not stay there.
        assert!(!place.is_unix() || control.push(SendAncillaryMessage::ScmRights(&files)));
        let bytes = [IoSlice::new(openings[number % openings.len()])];
        // It may have been shown out already.
        let _ = sendmsg(&socket, &bytes, &mut control, SendFlags::NOSIGNAL);
        socket
    };
    let callers: Vec<_> = (0..CALLERS).map(call).collect();

    let (began, mut filled) = (Instant::now(), None::<Instant>);
    while filled.is_none_or(|at| at.elapsed() < Duration::from_millis(300)) {
        assert!(began.elapsed() < DEADLINE, "the callers were never let in");
        endpoint.progress();
        let (held, grown) =
            (descriptors() - idle_descriptors - CALLERS, heap().saturating_sub(idle_heap));
        // A listing that races the progress thread can count one that is on its way out.
        assert!(held <= MOST_DESCRIPTORS + 8, "strangers hold {held} descriptors");
        assert!(grown < 256 << 10, "strangers hold {grown} bytes");
        filled = filled.or((held >= MOST_DESCRIPTORS / 2).then(Instant::now));
        std::thread::sleep(Duration::from_millis(5));
    }
    only_a_peer_is_heard(endpoint, provider);
    drop(callers);
}

#[test]
fn hold_little_on_tcp() {
    if in_own_process(&[]) {
        let endpoint = open("tcp");
        besiege(&endpoint, "tcp", &endpoint.address().place().unwrap().into());
    }
}

#[test]
fn hold_little_on_the_shm_socket() {
    if in_own_process(&[]) {
        let endpoint = open("shm");
        besiege(&endpoint, "shm", &super::shm::setup::socket_name(endpoint.address()));
    }
}

#[test]
fn hold_little_on_udp() {
    const REPLAYS: usize = 2000;
    if !in_own_process(&[]) {
        return;
    }
    let (endpoint, socket) = (open("udp"), UdpSocket::bind("127.0.0.1:0").unwrap());
    socket.connect(endpoint.address().place().unwrap()).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let (hello, mut rng, mut idle) = (overheard(&endpoint), fastrand::Rng::with_seed(1), None);
    for _ in 0..REPLAYS {
        let mut noise = vec![0; rng.usize(wire::HEAD..1200)];
        rng.fill(&mut noise);
        noise[std::mem::offset_of!(Head, kind)] = rng.u8(..10);
        socket.send(&noise).unwrap();
        let head = Head { key: rng.u64(..).to_le_bytes(), kind: wire::HELLO, ..Head::default() };
        socket.send(&[bytes_of(&head), bytes_of(&hello)].concat()).unwrap();
        // Waiting for each challenge shows that the endpoint has read it all.
        let mut answer = [0; 2000];
        loop {
            let len = socket.recv(&mut answer).unwrap();
            assert!(len < 100, "a stranger was sent {len} bytes");
            if wire::split(&answer).unwrap().0.key == head.key {
                break;
            }
        }
        // The first datagram makes the receive buffers.
        idle.get_or_insert_with(|| (descriptors(), heap()));
    }
    let (idle_descriptors, idle_heap) = idle.unwrap();
    assert_eq!(descriptors(), idle_descriptors);
    // `Challenges` has a test of how many it keeps.
    assert!(heap() < idle_heap + (1 << 20), "strangers hold {} bytes", heap() - idle_heap);
    only_a_peer_is_heard(&endpoint, "udp");
}
