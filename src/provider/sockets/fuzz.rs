//! A real dialer and a real acceptor, with the script carrying the bytes between them.

use std::{ffi::OsStr, io::Read, time::Duration};

use arbitrary::Arbitrary;
use socket2::{Domain, SockAddr, Socket};

use super::{Event, SEND_FLAGS, Switchboard, open};
use crate::{fuzz::Steps, provider::fuzz::Standing};

#[derive(Arbitrary)]
pub struct Script {
    standing: Standing,
    steps: Steps<Step>,
}

/// `back` means towards the dialer.
#[derive(Arbitrary)]
enum Step {
    /// Passes on all that one side has said.
    Relay {
        back: bool,
    },
    RelayPart {
        back: bool,
        len: u8,
    },
    Flip {
        back: bool,
        at: u16,
        bits: u8,
    },
    Say {
        back: bool,
        bytes: [u8; 16],
        len: u8,
    },
    /// Returns to a side what it has said.
    Reflect {
        back: bool,
    },
    /// Calls the acceptor again, with all that the dialer has said ready to be replayed.
    Replay,
    HangUpOnDialer,
}

/// The script's connection to one side.
#[derive(Default)]
struct Leg {
    socket: Option<Socket>,
    heard: Vec<u8>,
    /// What is to be relayed to it, and what has been said to it.
    due: Vec<u8>,
    said: Vec<u8>,
}

impl Leg {
    fn say(&mut self, bytes: &[u8]) {
        let sent = self.socket.as_ref().and_then(|it| it.send_with_flags(bytes, SEND_FLAGS).ok());
        self.said.extend(&bytes[..sent.unwrap_or(0)]);
    }

    fn relay(&mut self, len: usize) {
        let bytes: Vec<u8> = self.due.drain(..len.min(self.due.len())).collect();
        self.say(&bytes);
    }

    fn listen(&mut self) -> Vec<u8> {
        let mut news = Vec::new();
        let _ = self.socket.as_ref().map(|mut socket| socket.read_to_end(&mut news));
        self.heard.extend(&news);
        news
    }
}

fn listener(id: u64) -> (Socket, SockAddr) {
    let place = SockAddr::unix(OsStr::new(&format!("\0tagwire-fuzz-{id:x}"))).unwrap();
    let socket = open(Domain::UNIX).unwrap();
    socket.bind(&place).and_then(|()| socket.listen(16)).unwrap();
    (socket, place)
}

impl Script {
    pub fn play(self) {
        let ([dialer, acceptor], timeout) = (self.standing.parties(), Duration::from_secs(3600));
        let (door, place) = listener(acceptor.me.address.id());
        let (middle, detour) = listener(dialer.me.address.id());
        let mut boards = [
            Switchboard::new(vec![door], acceptor.me.clone(), timeout).unwrap(),
            Switchboard::new(vec![], dialer.me.clone(), timeout).unwrap(),
        ];
        let call = || {
            let socket = open(Domain::UNIX).unwrap();
            socket.connect(&place).unwrap();
            Leg { socket: Some(socket), ..Leg::default() }
        };
        boards[1].dial(vec![detour], &dialer.other, 0);
        // Only the first of its connections is taken, so it can be admitted once at most.
        let (socket, _) = middle.accept().unwrap();
        socket.set_nonblocking(true).unwrap();
        let mut legs = [call(), Leg { socket: Some(socket), ..Leg::default() }];
        let mut admitted = false;
        for step in self.steps.0.into_iter().take(64) {
            for side in [0, 1] {
                let news = legs[side].listen();
                legs[1 - side].due.extend(news);
            }
            match step {
                Step::Relay { back } => legs[usize::from(back)].relay(usize::MAX),
                Step::RelayPart { back, len } => legs[usize::from(back)].relay(len.into()),
                Step::Flip { back, at, bits } => {
                    let due = &mut legs[usize::from(back)].due;
                    usize::from(at).checked_rem(due.len()).inspect(|&at| due[at] ^= bits);
                }
                Step::Say { back, bytes, len } => {
                    let bytes: Vec<u8> = bytes.into_iter().cycle().take(len.into()).collect();
                    legs[usize::from(back)].say(&bytes);
                }
                Step::Reflect { back } => {
                    let leg = &mut legs[usize::from(back)];
                    leg.say(&leg.heard.clone());
                }
                Step::Replay => legs[0] = Leg { due: legs[1].heard.clone(), ..call() },
                Step::HangUpOnDialer => legs[1].socket = None,
            }
            let mut events = Vec::new();
            for side in [0, 0, 1] {
                boards[side].poll(&mut events);
            }
            for event in events {
                let Event::Up { dialed, address, .. } = event else { continue };
                assert!(self.standing == Standing::Peers, "a stranger was admitted");
                if dialed.is_some() {
                    assert!(admitted, "a dialer took a forgery for a welcome");
                    continue;
                }
                assert!(address == dialer.me.address);
                let unchanged = legs[0].said.starts_with(&legs[1].heard);
                assert!(unchanged && !admitted, "a changed or replayed handshake was admitted");
                admitted = true;
            }
        }
    }
}
