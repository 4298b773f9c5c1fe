//! Two real ends of the reliability layer, on a network that the script controls.

use std::{cell::RefCell, collections::HashMap, os::fd::BorrowedFd, rc::Rc, time::Duration};

use arbitrary::Arbitrary;
use bytemuck::bytes_of;

use super::{
    Carrier, Host, Micros, Reliable,
    host::Testimony,
    wire::{self, Head},
};
use crate::{
    address::Address,
    frame::{Body, Header},
    fuzz::{Steps, Witness, numbered, pick, pluck},
    provider::{
        contract::{LinkIndex, Transport},
        framing,
        fuzz::Standing,
    },
};

/// The most datagrams on their way, and the most that are remembered for replay.
const ROOM: usize = 256;

#[derive(Arbitrary)]
pub struct Script {
    standing: Standing,
    lands: bool,
    steps: Steps<Step>,
}

#[derive(Arbitrary)]
enum Step {
    Dial {
        side: bool,
    },
    Send {
        side: bool,
        link: u8,
        len: u16,
    },
    Close {
        side: bool,
        link: u8,
    },
    /// Delivers all that is on its way, and the answers to it.
    Settle,
    Deliver {
        datagram: u8,
    },
    Lose {
        datagram: u8,
    },
    Replay {
        age: u8,
    },
    Wait {
        tens_of_millis: u8,
    },
    /// What someone sends who has seen no traffic.
    Guess {
        side: bool,
        head: [u8; wire::HEAD],
        rest: Rest,
    },
    /// What a peer, or someone on the path, sends: an earlier datagram with changes.
    Forge {
        age: u8,
        kind: u8,
        flags: u8,
        window: u16,
        offsets: [i16; 4],
        rest: Rest,
    },
    Flip {
        datagram: u8,
        at: u16,
        bits: u8,
    },
}

#[derive(Arbitrary)]
enum Rest {
    Same,
    Bytes([u8; 16], u8),
    Frame { claimed: u32, shift: u8, len: u8 },
}

impl Rest {
    fn bytes(&self, same: &[u8]) -> Vec<u8> {
        match *self {
            Self::Same => same.into(),
            Self::Bytes(bytes, len) => bytes.into_iter().cycle().take(len.into()).collect(),
            Self::Frame { claimed, shift, len } => {
                let prefix =
                    framing::encode(&Header::default(), (claimed >> (shift % 32)) as usize);
                [&prefix[..], &vec![1; len.into()]].concat()
            }
        }
    }
}

#[derive(Default)]
struct Air {
    now: Micros,
    /// Each with the side that it is for.
    flying: Vec<(usize, Vec<u8>)>,
    seen: Vec<(usize, Vec<u8>)>,
    arrived: [Vec<Vec<u8>>; 2],
}

#[derive(Clone)]
struct Aerial(Rc<RefCell<Air>>, usize);

impl Carrier for Aerial {
    type Place = usize;

    const NAME: &'static str = "fuzz";

    fn reaches(&self, _to: &Address) -> bool {
        true
    }

    fn places(&mut self, _to: &Address) -> Vec<usize> {
        vec![1 - self.1]
    }

    fn longest(&mut self, _place: usize) -> usize {
        1400
    }

    fn capacity(&self) -> usize {
        256 << 10
    }

    fn send(&mut self, to: usize, head: &[u8], rest: &[u8]) -> bool {
        let (air, datagram) = (&mut *self.0.borrow_mut(), [head, rest].concat());
        assert!(datagram.len() <= 1400, "a datagram of {} bytes", datagram.len());
        if air.flying.len() == ROOM {
            return false;
        }
        air.seen.drain(..air.seen.len().saturating_sub(ROOM));
        air.seen.push((to, datagram.clone()));
        air.flying.push((to, datagram));
        true
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn receive(&mut self, _thorough: bool, mut each: impl FnMut(usize, &[u8])) -> bool {
        let arrived = std::mem::take(&mut self.0.borrow_mut().arrived[self.1]);
        arrived.iter().for_each(|datagram| each(1 - self.1, datagram));
        !arrived.is_empty()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }
}

impl Host for Aerial {
    fn now(&self) -> Micros {
        self.0.borrow().now
    }

    fn inquire(&mut self, _link: LinkIndex, _peer: &Address) -> Testimony {
        Testimony::Running
    }

    fn dismiss(&mut self, _link: LinkIndex) {}

    fn watch(&mut self, _carrier: &impl Carrier, _watched: bool) {}

    fn is_stirred(&mut self) -> bool {
        !self.0.borrow().arrived[self.1].is_empty()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

struct Side {
    layer: Reliable<Aerial, Aerial>,
    witness: Witness,
    dials: usize,
    /// The name of each link's stream of frames, and how many it has taken.
    streams: HashMap<LinkIndex, (u64, u32)>,
}

impl Side {
    fn close(&mut self, link: LinkIndex) {
        self.witness.forget(link);
        self.streams.remove(&link);
        self.layer.close(link);
    }

    fn poll(&mut self) {
        self.layer.poll(&mut self.witness, true);
        self.witness.spans.clear();
        std::mem::take(&mut self.witness.down).into_iter().for_each(|link| self.close(link));
    }
}

impl Air {
    fn land(&mut self, datagrams: impl IntoIterator<Item = (usize, Vec<u8>)>) {
        datagrams.into_iter().for_each(|(to, datagram)| self.arrived[to].push(datagram));
    }

    fn recall(&self, age: u8) -> Option<(usize, Vec<u8>)> {
        self.seen.iter().rev().nth(age.into()).cloned()
    }

    /// Returns whether the step took more than a stranger off the path can do.
    fn meddle(&mut self, step: &Step) -> bool {
        let datagram = match *step {
            Step::Deliver { datagram } => pluck(&mut self.flying, datagram),
            Step::Lose { datagram } => pluck(&mut self.flying, datagram).and(None),
            Step::Replay { age } => self.recall(age),
            Step::Wait { tens_of_millis } => {
                self.now += 10_000 * Micros::from(tens_of_millis);
                None
            }
            Step::Guess { side, ref head, ref rest } => {
                Some((side.into(), [&head[..], &rest.bytes(&[])].concat()))
            }
            Step::Forge { age, kind, flags, window, offsets, ref rest } => {
                self.recall(age).map(|(to, datagram)| {
                    let (mut head, same) = wire::split(&datagram).expect("a side sent it");
                    let Head { sequence, ack, turn, echo, .. } = &mut head;
                    for (count, by) in [sequence, ack, turn, echo].into_iter().zip(offsets) {
                        *count = count.wrapping_add_signed(by.into());
                    }
                    let head = Head { kind: kind % 10, flags, window, ..head };
                    (to, [bytes_of(&head), &rest.bytes(same)].concat())
                })
            }
            Step::Flip { datagram, at, bits } => {
                pluck(&mut self.flying, datagram).map(|(to, mut datagram)| {
                    let at = usize::from(at) % datagram.len();
                    datagram[at] ^= bits;
                    (to, datagram)
                })
            }
            _ => None,
        };
        self.land(datagram);
        matches!(step, Step::Forge { .. } | Step::Flip { .. })
    }
}

impl Script {
    pub fn play(self) {
        let air = Rc::new(RefCell::new(Air::default()));
        let parties = self.standing.parties();
        let mut sides = [0, 1].map(|side| {
            let (aerial, me) = (Aerial(air.clone(), side), parties[side].me.clone());
            let layer = Reliable::new(aerial.clone(), aerial, me, Duration::from_secs(2)).unwrap();
            let mut witness = Witness::default();
            witness.lands = self.lands;
            Side { layer, witness, dials: 0, streams: HashMap::new() }
        });
        let (mut tampered, mut streams) = (false, 0..);
        for step in &self.steps.0 {
            match *step {
                Step::Dial { side } if sides[usize::from(side)].dials < 4 => {
                    let side = usize::from(side);
                    sides[side].layer.dial(&parties[side].other, 0, 0);
                    sides[side].dials += 1;
                }
                Step::Send { side, link, len } => {
                    let side = &mut sides[usize::from(side)];
                    let Some(&link) = pick(&side.witness.links, link) else { continue };
                    let fresh = || (streams.next().expect("it is endless"), 0);
                    let (stream, count) = side.streams.entry(link).or_insert_with(fresh);
                    let (header, body) = numbered(*stream, *count, usize::from(len % 20_000));
                    *count += u32::from(side.layer.send(link, &header, &Body::of(&body)));
                }
                Step::Close { side, link } => {
                    let side = &mut sides[usize::from(side)];
                    pick(&side.witness.links, link).copied().inspect(|&link| side.close(link));
                }
                Step::Settle => (0..4).for_each(|_| {
                    let flying = std::mem::take(&mut air.borrow_mut().flying);
                    air.borrow_mut().land(flying);
                    air.borrow_mut().now += 100;
                    sides.iter_mut().for_each(Side::poll);
                }),
                _ => tampered |= air.borrow_mut().meddle(step),
            }
            sides.iter_mut().for_each(Side::poll);
        }
        for (side, Side { witness, .. }) in sides.iter().enumerate() {
            let accepted = witness.admitted.iter().filter(|(_, dialed)| !dialed);
            assert!(accepted.clone().all(|(who, _)| *who == parties[1 - side].me.address));
            match self.standing {
                Standing::Peers if tampered => {}
                Standing::Peers => witness.assert_in_order(),
                // Whoever has seen a proof can pass for a welcome, but not for a dialer.
                Standing::OtherJobs if tampered => assert_eq!(accepted.count(), 0),
                _ => assert!(witness.admitted.is_empty(), "a stranger was admitted"),
            }
        }
    }
}
