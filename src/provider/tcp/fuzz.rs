//! Any bytes, in any pieces, into a link's inbox, which must find the frames that lie in them.

use std::{io::Write, os::unix::net::UnixStream};

use arbitrary::Arbitrary;

use super::inbox::{Inbox, Read, SCRATCH};
use crate::{
    frame::{Header, MAX_BODY},
    fuzz::{Steps, Witness, numbered},
    provider::{
        framing::{self, Reader},
        pool::Pool,
    },
};

#[derive(Arbitrary)]
pub struct Script {
    lands: bool,
    steps: Steps<Step>,
}

#[derive(Arbitrary)]
enum Step {
    Frame {
        len: u16,
        shift: u8,
    },
    Prefix {
        len: u32,
        shift: u8,
    },
    Bytes([u8; 8], u8),
    /// That much of the stream arrives.
    Arrive {
        len: u16,
        shift: u8,
    },
    Abandon,
}

/// The whole frames at the start of `stream`.
fn frames_of(mut stream: &[u8]) -> Vec<(Header, &[u8])> {
    let next = || {
        while let Some((prefix, rest)) = stream.split_first_chunk()
            && framing::decode(prefix).1 == framing::BLANK
        {
            stream = rest;
        }
        let (prefix, rest) = stream.split_first_chunk()?;
        let (header, len) = framing::decode(prefix);
        let body;
        (body, stream) = rest.split_at_checked(len).filter(|_| len <= MAX_BODY)?;
        Some((header, body))
    };
    std::iter::from_fn(next).collect()
}

impl Script {
    pub fn play(self) {
        let (mut sender, socket) = UnixStream::pair().unwrap();
        socket.set_nonblocking(true).and(sender.set_nonblocking(true)).unwrap();
        let (mut inbox, mut pool, mut witness) =
            (Inbox::default(), Pool::default(), Witness::default());
        (witness.links, witness.lands) = (vec![0], self.lands);
        let (mut stream, mut scratch) = (Vec::new(), vec![0; SCRATCH]);
        let (mut arrived, mut abandoned) = (0, false);
        'script: for step in self.steps.0.into_iter().take(64) {
            match step {
                Step::Frame { len, shift } => {
                    let (header, body) =
                        numbered(0, arrived as u32, (2 * usize::from(len)) >> (shift % 16));
                    stream.extend(framing::encode(&header, body.len()));
                    stream.extend(body);
                }
                Step::Prefix { len, shift } => {
                    stream.extend(framing::encode(
                        &Header::default(),
                        (len >> (shift % 32)) as usize,
                    ));
                }
                Step::Bytes(bytes, len) => stream.extend(bytes.iter().cycle().take(len.into())),
                Step::Arrive { len, shift } => {
                    let len = ((2 * usize::from(len)) >> (shift % 16)).min(stream.len() - arrived);
                    arrived += sender.write(&stream[arrived..][..len]).unwrap();
                    loop {
                        let to =
                            &mut Reader { sink: &mut witness, link: 0, slot: 0, pool: &mut pool };
                        match inbox.read(&socket, &mut scratch, to) {
                            Ok(Read::Nothing) => break,
                            Ok(_) => {}
                            Err(_) => break 'script,
                        }
                    }
                }
                Step::Abandon => {
                    witness.abandon();
                    abandoned = true;
                }
            }
        }
        let sent = frames_of(&stream[..arrived]);
        assert!(abandoned || witness.frames.len() == sent.len(), "frames were lost");
        let mut sent = sent.into_iter();
        for (_, header, body) in &witness.frames {
            assert!(sent.any(|frame| frame == (*header, body)), "a frame was never sent");
        }
    }
}
