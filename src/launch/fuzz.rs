//! Any answers from a launcher, and any requests to the hub. libpmix parses PMIx itself.

use std::{io::Write, net::Shutdown, os::unix::net::UnixStream, time::Duration};

use arbitrary::Arbitrary;
use socket2::Socket;

use super::{
    Place, Roster,
    hub::{self, Hub},
    pmi, torch,
    wire::{Deadline, MAX_VALUE, Wire},
};
use crate::fuzz::Steps;

/// The words of the protocols, which a fuzzer would be slow to spell.
const WORDS: &[&str] = &[
    "\n",
    " ",
    "0",
    "1",
    "cmd=done\n",
    "cmd=name kvsname=job\n",
    "rc=",
    "value=x",
    "error ",
    "tagwire ",
    "tagwire 0 1 ",
    "tagwire 0 2 ",
    "tagwire 1 2 ",
    "0a",
    "0a0a0a",
    "0a0a660a",
];

#[derive(Arbitrary)]
pub struct Script {
    protocol: Protocol,
    rank: u8,
    size: u8,
    pieces: Steps<Piece>,
}

#[derive(Arbitrary)]
enum Protocol {
    Pmi,
    Store,
    Rank,
    Hub,
}

#[derive(Arbitrary)]
enum Piece {
    Word(u8),
    Byte(u8),
    Run(u8, u16),
    Small(u8),
    Number(u64),
    /// What follows comes from the hub's next caller.
    NextCaller,
}

/// A socket on which `bytes` have arrived and nothing more will, and its other end.
fn arrived(bytes: &[u8]) -> (Socket, UnixStream) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let _ = theirs.write(bytes);
    theirs.shutdown(Shutdown::Write).unwrap();
    (ours.into(), theirs)
}

impl Script {
    pub fn play(self) {
        let size = 1 + usize::from(self.size % 3);
        let place = Place::new(usize::from(self.rank) % size, size).unwrap();
        let mut streams = vec![Vec::new()];
        for piece in self.pieces.0.into_iter().take(100) {
            let stream = streams.last_mut().expect("there is one");
            match piece {
                Piece::Word(word) => stream.extend(WORDS[usize::from(word) % WORDS.len()].bytes()),
                Piece::Byte(byte) => stream.push(byte),
                Piece::Run(byte, len) => stream.extend(vec![byte; usize::from(len % 5000)]),
                Piece::Small(number) => stream.extend(u64::from(number).to_ne_bytes()),
                Piece::Number(number) => stream.extend(number.to_ne_bytes()),
                Piece::NextCaller => streams.push(Vec::new()),
            }
        }
        // Running out of time is as good an end as any.
        let deadline = Deadline::after(Duration::from_millis(10));
        let (socket, _theirs) = arrived(&streams.concat());
        let wire = Wire::new(socket, "the script".into(), deadline);
        let cards = match self.protocol {
            Protocol::Pmi => pmi::exchange(wire, place, b"card"),
            Protocol::Store => torch::through_store(wire, place, b"card", deadline),
            Protocol::Rank => hub::all_gather(wire, place, b"card"),
            Protocol::Hub => {
                let mut hub = Hub::new(size);
                for (caller, stream) in streams.iter().enumerate() {
                    hub.expect(arrived(stream).0, (caller < size).then_some(caller));
                }
                (streams.len()..size).for_each(|rank| hub.expect(arrived(&[]).0, Some(rank)));
                hub.serve(None, Some(deadline))
            }
        };
        match cards {
            Ok(cards) => {
                assert!(
                    cards.len() == size && cards.iter().all(|card| card.len() <= 3 * MAX_VALUE)
                );
                if let Ok(roster) = Roster::from_cards(place.rank, &cards) {
                    assert!(roster.hosts().iter().all(|&host| host < size));
                }
            }
            Err(error) => assert!(error.to_string().len() < 4096, "an endless error"),
        }
    }
}
