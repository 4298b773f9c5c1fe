//! Two real ends of a link. The script stores anything anywhere in the memory that they share.

use std::{ops::Range, os::fd::AsFd, ptr, time::Duration};

use arbitrary::Arbitrary;

use super::{
    Shm, courier,
    layout::{Home, Pair},
};
use crate::{
    frame::Body,
    fuzz::{Steps, Witness, numbered},
    memory::MemoryFile,
    provider::{contract::Transport, fuzz::Standing, sockets::SEND_FLAGS},
};

#[derive(Arbitrary)]
pub struct Script {
    steps: Steps<(bool, Step)>,
}

#[derive(Arbitrary)]
enum Step {
    Send {
        len: u16,
        shift: u8,
        times: u8,
    },
    Poll {
        thorough: bool,
    },
    /// Takes the next frame outside a poll.
    Offer,
    Doze,
    Store {
        place: Place,
        value: u32,
        shift: u8,
    },
    Whisper(u8),
    Share {
        len: u16,
    },
    TakeShared,
    Close,
}

/// A word that a side has mapped.
#[derive(Arbitrary)]
enum Place {
    /// In a cell that it has written, or is about to.
    Cell {
        ahead: i8,
        word: u8,
    },
    /// Its count of the cells that it has read.
    Consumed,
    Outgoing(u16),
    Incoming(u16),
    Doorbell(u8),
}

fn span<T>(of: &T) -> Range<usize> {
    ptr::from_ref(of).addr()..ptr::from_ref(of).addr() + size_of::<T>()
}

fn word<T>(of: &T, index: usize) -> *const u8 {
    ptr::from_ref(of).cast::<u8>().wrapping_add(4 * index % size_of::<T>())
}

impl Script {
    pub fn play(self) {
        let parties = Standing::Peers.parties();
        let mut sides = parties.each_ref().map(|party| {
            (
                Shm::new(party.me.clone(), 0, Duration::from_secs(3600)).unwrap(),
                Witness::default(),
                0,
            )
        });
        sides[0].0.dial(&parties[0].other, 0, 0);
        while sides.iter().any(|(_, witness, _)| witness.links.is_empty()) {
            for (shm, witness, _) in &mut sides {
                shm.poll(witness, true);
                assert!(witness.down.is_empty());
            }
        }
        let mut tampered = false;
        for (side, step) in self.steps.0.into_iter().take(200) {
            let (shm, witness, sent) = &mut sides[usize::from(side)];
            let Some(&index) = witness.links.first() else { continue };
            let link = shm.link(index).expect("it is up");
            let shared = [span::<Pair>(&link.rx), span::<Home>(&link.peer)];
            match step {
                Step::Send { len, shift, times } => {
                    let len = usize::from(len % 16_385) >> (shift % 12);
                    for _ in 0..=usize::from(times).min(65_536 / (len + 1)) {
                        let (header, body) = numbered(0, *sent, len);
                        *sent += u32::from(shm.send(index, &header, &Body::of(&body)));
                    }
                }
                Step::Poll { thorough } => _ = shm.poll(witness, thorough),
                Step::Offer => {
                    use crate::provider::contract::Sink;
                    shm.offer::<{ usize::MAX }, _>(
                        index,
                        || false,
                        |header, body| {
                            witness.frame(index, 0, header, body);
                            Some(())
                        },
                    );
                }
                Step::Doze => _ = shm.doze(),
                Step::Store { place, value, shift } => {
                    let at = match place {
                        Place::Cell { ahead, word } => {
                            let position = link.writer.position().wrapping_add_signed(ahead.into());
                            link.tx.ring.line(position).wrapping_add(4 * usize::from(word % 16))
                        }
                        Place::Consumed => link.rx.ring.consumed_line(),
                        Place::Outgoing(index) => word::<Pair>(&link.tx, index.into()),
                        Place::Incoming(index) => word::<Pair>(&link.rx, index.into()),
                        Place::Doorbell(index) => word(&link.peer.doorbell, index.into()),
                    };
                    // SAFETY: the word is mapped and aligned, and nothing borrows it.
                    unsafe { at.cast::<u32>().cast_mut().write_volatile(value >> (shift % 32)) };
                    tampered = true;
                }
                Step::Whisper(byte) => {
                    _ = shm.board.socket(index).send_with_flags(&[byte], SEND_FLAGS)
                }
                Step::Share { len } => {
                    let file = MemoryFile::new("fuzz", len.into()).unwrap();
                    courier::share_region(shm.board.socket(index), file.as_fd());
                }
                Step::TakeShared => _ = shm.take_shared(index),
                Step::Close => {
                    witness.forget(index);
                    shm.close(index);
                }
            }
            for body in witness.spans.drain(..) {
                let holds =
                    |whole: &Range<usize>| whole.start <= body.start && body.end <= whole.end;
                assert!(shared.iter().any(holds), "a body lay outside the shared memory");
            }
            if tampered {
                witness.frames.clear();
            }
        }
        if !tampered {
            sides.iter().for_each(|(_, witness, _)| witness.assert_in_order());
        }
    }
}
