//! A sink that records what a provider reports, and holds it to the contract.

use std::{collections::HashMap, ops::Range};

use super::Guarded;
use crate::{
    address::Address,
    error::Error,
    frame::{Header, MAX_BODY},
    provider::contract::{LinkIndex, Sink, Slot},
};

#[derive(Default)]
pub struct Witness {
    /// The links that are up.
    pub links: Vec<LinkIndex>,
    /// The links and dials that went down, for the script to close.
    pub down: Vec<LinkIndex>,
    /// Who was admitted, and whether this side dialed.
    pub admitted: Vec<(Address, bool)>,
    pub frames: Vec<(LinkIndex, Header, Vec<u8>)>,
    /// Where the bodies of whole frames lay.
    pub spans: Vec<Range<usize>>,
    /// Whether bodies are given a place to land.
    pub lands: bool,
    /// `None` once abandoned.
    places: HashMap<LinkIndex, Option<Guarded>>,
}

impl Witness {
    pub fn forget(&mut self, link: LinkIndex) {
        self.links.retain(|&other| other != link);
        self.places.remove(&link);
    }

    pub fn abandon(&mut self) {
        self.places.values_mut().for_each(|place| *place = None);
    }

    fn record(&mut self, link: LinkIndex, header: &Header, body: Vec<u8>) {
        assert!(self.links.contains(&link), "a frame came on a link that is not up");
        assert!(body.len() <= MAX_BODY, "a body of {} bytes", body.len());
        self.frames.push((link, *header, body));
    }

    /// Checks that each link brought [`numbered`] frames from the first on, whole and in order.
    pub fn assert_in_order(&self) {
        let mut counts = HashMap::<u64, u32>::new();
        for (_, header, body) in &self.frames {
            let count = counts.entry(header.first).or_default();
            assert!((*header, body.clone()) == numbered(header.first, *count, body.len()));
            *count += 1;
        }
    }
}

/// Frame `number` of the stream with this name.
pub fn numbered(stream: u64, number: u32, len: usize) -> (Header, Vec<u8>) {
    let header = Header { id: number, first: stream, second: len as u64, ..Header::default() };
    let mut body = [number as u8, 1, 2, 3, 4, 5, 6].repeat(len / 7 + 1);
    body.truncate(len);
    (header, body)
}

impl Sink for Witness {
    fn up(&mut self, link: LinkIndex, dialed: Option<Slot>, address: &Address) -> Slot {
        assert!(!self.links.contains(&link), "a link came up twice");
        self.links.push(link);
        self.admitted.push((address.clone(), dialed.is_some()));
        0
    }

    fn down(&mut self, link: LinkIndex, _: Slot, _: Error) {
        assert!(!self.down.contains(&link), "a link went down twice");
        self.forget(link);
        self.down.push(link);
    }

    fn frame(&mut self, link: LinkIndex, _: Slot, header: &Header, body: &[u8]) {
        self.spans.push(body.as_ptr().addr()..body.as_ptr().addr() + body.len());
        self.record(link, header, body.to_vec());
    }

    fn landing(&mut self, link: LinkIndex, _: Slot, _: &Header, len: usize) -> Option<*mut u8> {
        assert!(len <= MAX_BODY, "a body of {len} bytes");
        let fresh = || Some(Guarded::writable(len, 0));
        self.lands
            .then(|| self.places.entry(link).or_insert_with(fresh).as_ref())?
            .map(Guarded::start)
    }

    fn landed(&mut self, link: LinkIndex, _: Slot, header: &Header, len: usize) {
        let place = self.places.remove(&link).expect("a frame landed that had no place");
        if let Some(place) = place {
            assert_eq!(place.checked().len(), len);
            self.record(link, header, place.checked().to_vec());
        }
    }

    fn sated(&mut self) -> bool {
        false
    }
}
