//! The frames that the peer can send: any that an engine might, with any one thing changed.
//!
//! Noise would end the session at its first frame, and so never get far.

use arbitrary::Arbitrary;

use super::super::wire;
use crate::{
    frame::{Header, MIN_BODY},
    tag::Tag,
};

/// The longest body that a simulated link is sure to take.
const LONGEST: u64 = 2 * MIN_BODY as u64;
pub const TAGS: [Tag; 4] = [Tag::bits(0), Tag::bits(1), Tag::mpi(0), Tag::UNTAGGED];

#[derive(Arbitrary)]
pub struct Frame {
    pub link: u8,
    shape: Shape,
    twisted: u8,
    twist: Twist,
}

#[derive(Arbitrary, Clone, Copy)]
pub struct Len(u8, u8);

impl Len {
    pub fn bytes(self) -> u64 {
        u64::from(self.0) * [1, 1, 32, 512][usize::from(self.1 % 4)]
    }

    /// As much of `whole` as this, or often all of it.
    fn of(self, whole: u64) -> u64 {
        if self.1 < 128 { whole } else { self.bytes().min(whole) }
    }
}

#[derive(Arbitrary, Clone, Copy)]
struct Place {
    key: u8,
    /// From the region's start, or back from its end.
    offset: i16,
}

/// An `id` names one of the peer's transfers, or one of the endpoint's operations.
#[derive(Arbitrary, Clone, Copy)]
enum Shape {
    Eager { tag: u8, len: Len },
    Start { tag: u8, flags: u8, id: u8, len: Len, eager: Len, inline: u8 },
    Data { id: u8, len: Len, lent: bool },
    Put { place: Place, len: Len },
    PutStart { place: Place, flags: u8, id: u8, len: Len, inline: u8 },
    Get { place: Place, len: Len },
    Atomic { place: Place, op: u8, ty: u8, words: u8, fetch: bool },
    Go { id: u8, upto: Len, last: bool },
    Done { id: u8, status: u8 },
    Reply { id: u8, len: Len },
    Borrow { id: u8, len: Len },
    Return { id: u8, len: Len },
    Steer { kind: u8, flags: u8, moves: u8, behind: i8, session: u8 },
    Bare { kind: u8, first: Number },
}

#[derive(Arbitrary, Clone, Copy)]
enum Twist {
    Bytes([u8; 4]),
    Id(Number),
    First(Number),
    Second(Number),
    Word(bool, Number),
    Length(Len),
}

#[derive(Arbitrary, Clone, Copy)]
struct Number {
    power: u8,
    by: i16,
}

impl Number {
    fn value(self) -> u64 {
        1u64.unbounded_shl(u32::from(self.power % 80)).wrapping_add_signed(self.by.into())
    }
}

/// How far one transfer has got.
#[derive(Clone, Copy, Default)]
struct Progress {
    done: u64,
    len: u64,
}

impl Progress {
    /// The offset and length of a next piece.
    fn next(&self, len: Len) -> (u64, u64) {
        (self.done, len.of(self.len.saturating_sub(self.done)))
    }

    fn advance(&mut self, len: Len) -> (u64, u64) {
        let (offset, len) = self.next(len);
        self.done += len.min(LONGEST);
        (offset, len)
    }
}

/// What the peer knows of its session.
#[derive(Default)]
pub struct Knowledge {
    pub session: u32,
    pub keys: Vec<u64>,
    /// The frames of its lane.
    sent: u64,
    transfers: [Progress; 4],
    operations: [Progress; 8],
}

impl Knowledge {
    /// Starts a session, and returns the frame that opens it.
    pub fn restart(&mut self) -> Header {
        let keys = std::mem::take(&mut self.keys);
        *self = Self { session: self.session + 10, keys, ..Self::default() };
        wire::header(wire::RESUME, 1, 0, u64::from(self.session) << 32)
    }

    /// Notes the length of an operation that the endpoint has started.
    pub fn hear(&mut self, header: &Header, body: &[u8]) {
        let (id, len) = match (header.kind, wire::split::<wire::Start>(body)) {
            (wire::START, Ok((start, _))) => (start.transfer, start.len),
            (wire::GET, _) => (header.id, bytemuck::pod_read_unaligned(body)),
            (wire::ATOMIC, _) => (header.id, body.len() as u64),
            _ => return,
        };
        self.operations[id as usize % 8] = Progress { done: 0, len };
    }

    fn operation(&mut self, id: u8) -> &mut Progress {
        &mut self.operations[usize::from(id % 8)]
    }

    fn one_sided(&self, kind: u8, id: u8, Place { key, offset }: Place) -> Header {
        // One in eight is a guess at a key that it was not given.
        let guess = if key >= 224 { u64::from(key % 4) } else { 0 };
        let key = self.keys[usize::from(key) % self.keys.len()] + guess;
        let from = if offset < 0 { super::owner::REGION as u64 } else { 0 };
        wire::header(kind, (id % 4).into(), key, from.wrapping_add_signed((offset / 4).into()))
    }

    /// The header, the words that the body starts with, and how many bytes follow them.
    fn shape(&mut self, shape: Shape) -> (Header, Vec<u64>, u64) {
        let message = |kind, tag: u8| wire::message(kind, 0, TAGS[usize::from(tag % 4)], None);
        let answer =
            |kind, id: u8, (first, second)| wire::header(kind, (id % 8).into(), first, second);
        match shape {
            Shape::Eager { tag, len } => (message(wire::EAGER, tag), vec![], len.bytes()),
            Shape::Start { tag, flags, id, len, eager, inline } => {
                let (len, eager) = (len.bytes(), eager.of(len.bytes()));
                let done = eager.min(inline.into());
                self.transfers[usize::from(id % 4)] = Progress { done, len };
                let words = vec![len, u64::from(id % 4) << 32 | eager];
                (Header { flags, ..message(wire::START, tag) }, words, done)
            }
            Shape::Data { id, len, lent: false } => {
                let (offset, len) = self.transfers[usize::from(id % 4)].advance(len);
                (answer(wire::DATA, id % 4, (offset, 0)), vec![], len)
            }
            Shape::Data { id, len, lent: true } => {
                let range = self.transfers[usize::from(id % 4)].next(len);
                (answer(wire::LEND, id % 4, range), vec![1, 2, 3], 0)
            }
            Shape::Put { place, len } => (self.one_sided(wire::PUT, 0, place), vec![], len.bytes()),
            Shape::PutStart { place, flags, id, len, inline } => {
                let (len, done) = (len.bytes(), len.bytes().min(inline.into()));
                self.transfers[usize::from(id % 4)] = Progress { done, len };
                (Header { flags, ..self.one_sided(wire::PUT_START, id, place) }, vec![len, 0], done)
            }
            Shape::Get { place, len } => {
                (self.one_sided(wire::GET, 0, place), vec![len.bytes()], 0)
            }
            Shape::Atomic { place, op, ty, words, fetch } => {
                let (flags, detail) = (fetch.into(), [op % 21, ty % 21]);
                let header = Header { flags, detail, ..self.one_sided(wire::ATOMIC, 0, place) };
                (header, vec![64; 2 << (words % 10)], 0)
            }
            Shape::Go { id, upto, last } => {
                let go = answer(wire::GO, id, (upto.of(self.operation(id).len), 0));
                (Header { flags: last.into(), ..go }, vec![], 0)
            }
            Shape::Done { id, status } => {
                (Header { detail: [status % 3, 0], ..answer(wire::DONE, id, (0, 0)) }, vec![], 0)
            }
            Shape::Reply { id, len } => {
                let (offset, len) = self.operation(id).advance(len);
                (answer(wire::REPLY, id, (offset, 0)), vec![], len)
            }
            Shape::Borrow { id, len } => {
                (answer(wire::BORROW, id, self.operation(id).next(len)), vec![], 0)
            }
            Shape::Return { id, len } => {
                (answer(wire::RETURN, id, self.operation(id).advance(len)), vec![], 0)
            }
            Shape::Steer { kind, flags, moves, behind, session } => {
                let session = self.session + u32::from(session == 255) - u32::from(session == 254);
                let count = self.sent.saturating_add_signed((-(behind / 16)).into());
                let steer =
                    answer(wire::RESUME + kind % 5, moves, (count, u64::from(session) << 32));
                (Header { flags, ..steer }, vec![], 0)
            }
            Shape::Bare { kind, first } => {
                let kinds = [wire::CREDIT, wire::STARVED, wire::MAP, wire::UNMAP];
                (answer(kinds[usize::from(kind % 4)], 0, (first.value(), 0)), vec![], 0)
            }
        }
    }

    pub fn write(&mut self, frame: &Frame) -> (Header, Vec<u8>) {
        let (mut header, mut words, mut rest) = self.shape(frame.shape);
        match frame.twist {
            _ if frame.twisted < 192 => {}
            Twist::Bytes([kind, flags, detail @ ..]) => {
                header = Header { kind, flags, detail, ..header }
            }
            Twist::Id(number) => header.id = number.value() as u32,
            Twist::First(number) => header.first = number.value(),
            Twist::Second(number) => header.second = number.value(),
            Twist::Word(second, number) => {
                words
                    .iter_mut()
                    .skip(second.into())
                    .take(1)
                    .for_each(|word| *word = number.value());
            }
            Twist::Length(len) => {
                (words, rest) = (words[..words.len().min(len.1.into())].into(), len.bytes())
            }
        }
        self.sent += u64::from(header.kind < wire::RESUME);
        let mut body =
            [bytemuck::cast_slice(&words), &vec![1; rest.min(LONGEST) as usize][..]].concat();
        body.truncate(LONGEST as usize);
        (header, body)
    }
}
