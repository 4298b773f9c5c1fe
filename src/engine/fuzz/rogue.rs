//! The peer: a bare transport with no engine, which checks that it is told no secret.

use arbitrary::Arbitrary;

use super::super::wire;
use crate::{
    address::Address,
    frame::{Body, Header, MIN_BODY},
    fuzz::{SECRET, Witness, pick},
    provider::contract::Transport,
    sim::{Host, Sim},
};

const SESSION: u64 = 2000;

#[derive(Arbitrary)]
pub struct Frame {
    link: u8,
    kind: u8,
    flags: u8,
    detail: [u8; 2],
    id: Number,
    first: Number,
    second: Number,
    front: Front,
    filling: Number,
}

/// What the body starts with.
#[derive(Arbitrary)]
enum Front {
    Nothing,
    Word(Number),
    Start { len: Number, eager: Number, transfer: u8 },
    Words(Number, Number, Number),
}

#[derive(Arbitrary, Clone, Copy)]
pub enum Number {
    Zero,
    Small(u8),
    Medium(u16),
    BelowPower {
        power: u8,
        by: u8,
    },
    Any(u64),
    /// A key that the peer was given.
    Key(u8),
    /// A guess at another.
    NearKey(u8, i8),
    /// Session numbers as steering frames carry them.
    Session(i8),
    /// A field of a frame that the peer has received, counting back from the latest.
    Heard {
        age: u8,
        field: u8,
    },
}

pub struct Rogue {
    pub address: Address,
    /// The first is of a region that it may both write and read.
    pub keys: Vec<u64>,
    transport: Sim,
    witness: Witness,
    heard: Vec<Header>,
    /// It may have written a secret's likeness where it can read it back.
    wrote: bool,
}

impl Rogue {
    pub fn new(host: Host) -> Self {
        let address = host.new_address();
        let transport = Sim::new(host, address.clone(), None);
        let (keys, witness, heard) = Default::default();
        Self { address, keys, transport, witness, heard, wrote: false }
    }

    pub fn dial(&mut self, to: &Address, route: usize) {
        if self.witness.admitted.len() < 16 {
            self.transport.dial(to, route, 0);
        }
    }

    /// Opens its lane as an engine would.
    pub fn greet(&mut self) {
        let resume = wire::header(wire::RESUME, 1, 0, SESSION << 32);
        assert!(self.transport.send(self.witness.links[0], &resume, &Body::of(&[])));
    }

    pub fn hang_up(&mut self, link: u8) {
        if let Some(&link) = pick(&self.witness.links, link) {
            self.witness.forget(link);
            self.transport.close(link);
        }
    }

    pub fn poll(&mut self) {
        self.transport.poll(&mut self.witness, true);
        self.witness.down.drain(..).for_each(|link| self.transport.close(link));
        for (_, header, body) in self.witness.frames.drain(..) {
            let payload = header.kind == wire::DATA || (header.kind == wire::REPLY && !self.wrote);
            assert!(!payload || !body.contains(&SECRET), "forbidden memory was read");
            self.heard.push(header);
        }
    }

    fn value(&self, number: Number) -> u64 {
        let key = |choice| *pick(&self.keys, choice).expect("it was given keys");
        match number {
            Number::Zero => 0,
            Number::Small(value) => value.into(),
            Number::Medium(value) => value.into(),
            Number::BelowPower { power, by } => {
                1u64.unbounded_shl(u32::from(power % 65)).wrapping_sub(by.into())
            }
            Number::Any(value) => value,
            Number::Key(choice) => key(choice),
            Number::NearKey(choice, by) => key(choice).wrapping_add_signed(by.into()),
            Number::Session(by) => SESSION.wrapping_add_signed((by / 64).into()) << 32,
            Number::Heard { age, field } => {
                let header = self.heard.iter().rev().nth(usize::from(age % 4));
                header.map_or(0, |it| [it.id.into(), it.first, it.second][usize::from(field % 3)])
            }
        }
    }

    pub fn send(&mut self, frame: &Frame) {
        let Some(&link) = pick(&self.witness.links, frame.link) else { return };
        // Most kinds are unknown, and end the session.
        let kind = match frame.kind {
            0..128 => frame.kind % 16,
            128..192 => wire::RESUME + frame.kind % 6,
            192..240 => wire::LEND + frame.kind % 3,
            240.. => frame.kind - 240 + 16,
        };
        let [id, first, second] = [frame.id, frame.first, frame.second].map(|it| self.value(it));
        let header =
            Header { kind, flags: frame.flags, detail: frame.detail, id: id as u32, first, second };
        let words = match frame.front {
            Front::Nothing => vec![],
            Front::Word(word) => vec![self.value(word)],
            Front::Start { len, eager, transfer } => {
                vec![
                    self.value(len),
                    u64::from(transfer % 4) << 32 | self.value(eager) as u32 as u64,
                ]
            }
            Front::Words(a, b, c) => [a, b, c].map(|word| self.value(word)).into(),
        };
        let mut body = bytemuck::cast_slice(&words).to_vec();
        let filling = self.value(frame.filling).min(2 * MIN_BODY as u64 - body.len() as u64);
        body.extend(vec![1; filling as usize]);
        self.wrote |= first == self.keys[0] && kind != wire::GET;
        self.transport.send(link, &header, &Body::of(&body));
    }
}
