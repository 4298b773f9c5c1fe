//! The sockets' handshake, in datagrams. The dialer repeats its message until it is answered.

use std::mem;

use bytemuck::{Pod, bytes_of};
use hashbrown::HashMap;

use super::{
    Carrier, Host, Reliable,
    carrier::MIN_DATAGRAM,
    host::Micros,
    link::{Dial, Link, Step},
    path::Path,
    wire::{self, Head, Key},
};
use crate::{
    address::Address,
    error::{Error, ErrorKind},
    provider::{
        contract::{LinkIndex, Sink},
        sockets::{Handshake, Refusal, Reply, check_preamble},
    },
};

/// Between this many and twice as many challenges are remembered. Whoever is forgotten starts over.
const CHALLENGES: usize = 28_000;
/// Nor is one remembered for much longer than this.
const MEMORY: Micros = 5_000_000;
const LONGEST_DATAGRAM: usize = 16_000;

/// The challenges that wait for a proof. Each admits once, so a late copy of a proof starts nothing.
#[derive(Default)]
pub struct Challenges {
    generations: [HashMap<Key, Handshake>; 2],
    latest: Micros,
}

impl Challenges {
    fn add(&mut self, key: Key, handshake: Handshake, now: Micros) {
        self.latest = now;
        if self.generations[0].len() == CHALLENGES {
            self.generations[1] = mem::take(&mut self.generations[0]);
        }
        self.generations[0].insert(key, handshake);
    }

    fn take(&mut self, key: Key) -> Option<Handshake> {
        self.generations.iter_mut().find_map(|challenges| challenges.remove(&key))
    }

    pub fn shrink(&mut self, now: Micros) {
        if now > self.latest + MEMORY {
            *self = Self::default();
        }
        self.generations.iter_mut().for_each(HashMap::shrink_to_fit);
    }
}

fn read<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes).ok()
}

impl<C: Carrier, H: Host> Reliable<C, H> {
    fn longest(&mut self, place: C::Place, theirs: u32) -> usize {
        self.carrier.longest(place).min(theirs as usize).clamp(MIN_DATAGRAM, LONGEST_DATAGRAM)
    }

    /// Starts a dial, or starts it over.
    pub(super) fn greet(&mut self, index: LinkIndex, to: &Address) {
        let (handshake, hello) = Handshake::hello(to, self.nonces.next());
        self.links.unindex(index);
        let link = &mut self.links[index];
        (link.key, link.place) = (handshake.session_key(), None);
        let step = Step::Greeting(hello);
        let dial = Dial { to: to.clone(), handshake, step, refusal: None };
        self.links.busy(index).dial = Some(Box::new(dial));
    }

    /// Sends the dial's message. Each time that it goes unanswered, it goes to one more place.
    pub(super) fn repeat_dial(&mut self, index: LinkIndex) {
        let link = &self.links[index];
        let Some(busy) = &link.busy else { return };
        let Some(dial) = &busy.dial else { return };
        match (&dial.step, link.place) {
            (Step::Proving(proof), Some(place)) => {
                let ack = (link.path.packet() + wire::HEAD) as u32;
                self.carrier.send(
                    place,
                    bytes_of(&Head { ack, ..link.head(wire::PROOF, 0) }),
                    bytes_of(&**proof),
                );
            }
            (Step::Greeting(hello), _) => {
                let head =
                    Head { key: link.key, kind: wire::HELLO, sequence: index, ..Head::default() };
                let tries = busy.vigil.as_ref().map_or(0, |vigil| vigil.asked);
                for place in self.carrier.places(&dial.to).into_iter().take(1 + usize::from(tries))
                {
                    self.carrier.send(place, bytes_of(&head), bytes_of(hello));
                }
            }
            _ => {}
        }
    }

    /// A datagram that is for no link that is up.
    #[cold]
    pub(super) fn on_stray(&mut self, from: C::Place, datagram: &[u8], sink: &mut impl Sink) {
        let Some((head, rest)) = wire::split(datagram) else { return };
        match (head.kind, self.links.find(head.key)) {
            (wire::HELLO, _) => self.on_hello(from, head, rest),
            (wire::CHALLENGE, _) => drop(self.on_challenge(from, head, rest)),
            (wire::PROOF, None) => drop(self.on_proof(from, head, rest, sink)),
            (wire::PROOF, Some(index)) => self.links.acknowledge_soon(index),
            (wire::CLOSE | wire::REJECTION, None) => {}
            (_, None) => self.disown(from, head.key),
            (_, Some(index)) => self.on_verdict(index, &head, rest, sink),
        }
    }

    pub(super) fn disown(&mut self, to: C::Place, key: Key) {
        let head = Head { key: wire::reversed(key), kind: wire::CLOSE, ..Head::default() };
        self.carrier.send(to, bytes_of(&head), &[]);
    }

    fn on_hello(&mut self, from: C::Place, mut head: Head, rest: &[u8]) {
        let hello = check_preamble(rest).and_then(|()| read(rest).ok_or(Refusal::Foreign));
        let nonce = self.nonces.next();
        let reply = match hello.and_then(|hello| Handshake::challenge(&self.me, &hello, nonce)) {
            Ok((handshake, challenge)) => {
                self.challenges.add(handshake.session_key(), handshake, self.links.now);
                head.ack = self.longest(from, u32::MAX) as u32;
                challenge
            }
            Err(Refusal::Foreign) => return,
            Err(why) => Reply::refusing(why),
        };
        head.kind = wire::CHALLENGE;
        self.carrier.send(from, bytes_of(&head), bytes_of(&reply));
    }

    fn on_challenge(&mut self, from: C::Place, head: Head, rest: &[u8]) -> Option<()> {
        let index = head.sequence;
        let link = self.links.get_mut(index).filter(|link| link.key == head.key)?;
        let dial = link.busy.as_mut()?.dial.as_mut().filter(|_| link.place.is_none())?;
        let challenge = check_preamble(rest).and_then(|()| read(rest).ok_or(Refusal::Foreign));
        let mut handshake = dial.handshake;
        match challenge.and_then(|challenge| handshake.prove(&self.me, &challenge)) {
            Ok(proof) => (dial.handshake, dial.step) = (handshake, Step::Proving(Box::new(proof))),
            // The peer may yet answer from another place.
            Err(why) => return dial.refusal.replace(why).map(drop),
        }
        (link.key, link.place) = (wire::reversed(handshake.session_key()), Some(from));
        self.links[index].path = Path::new(self.longest(from, head.ack) - wire::HEAD);
        self.links.enter(index);
        self.links.on_answer(index, true);
        self.repeat_dial(index);
        Some(())
    }

    fn on_proof(
        &mut self,
        from: C::Place,
        head: Head,
        rest: &[u8],
        sink: &mut impl Sink,
    ) -> Option<()> {
        let proof = read(rest)?;
        let Some(handshake) = self.challenges.take(head.key) else {
            self.disown(from, head.key);
            return None;
        };
        let (verdict, admitted) = handshake.judge(&self.me, &proof).ok()?;
        let Some(address) = admitted else {
            let head = Head { key: wire::reversed(head.key), kind: wire::REJECTION, ..head };
            self.carrier.send(from, bytes_of(&head), bytes_of(&verdict));
            return None;
        };
        let link = Link::new(head.key, Some(from), self.longest(from, head.ack), 0);
        let index = self.links.add(link);
        self.links.enter(index);
        self.links[index].slot = sink.up(index, None, &address);
        self.links.acknowledge_soon(index);
        Some(())
    }

    /// The end of a link, or the answer to a proof.
    fn on_verdict(&mut self, index: LinkIndex, head: &Head, rest: &[u8], sink: &mut impl Sink) {
        let dial = self.links[index].busy.as_ref().and_then(|busy| busy.dial.as_ref());
        match (head.kind, dial) {
            (wire::CLOSE, None) => self.bury(index, "it closed or exited", sink),
            (wire::CLOSE, Some(dial)) => self.greet(index, &dial.to.clone()),
            (wire::REJECTION, Some(dial))
                if read(rest).is_some_and(|verdict| {
                    dial.handshake.conclude(&verdict) == Err(Refusal::OtherJob)
                }) =>
            {
                let why = "it has a different job key; give both the same, or none";
                let why = Error::new(ErrorKind::Access, self.obituary(index, why));
                self.take_down(index, why, sink);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replayed_hellos_take_a_few_megabytes_at_most() {
        let (handshake, _) = Handshake::hello(&Address::new(1, [2; 16]), [3; 16]);
        let mut challenges = Challenges::default();
        (0..150_000u64).for_each(|key| challenges.add(key.to_le_bytes(), handshake, 0));
        let bytes: usize = challenges.generations.iter().map(HashMap::allocation_size).sum();
        assert!(bytes <= 4608 << 10, "{bytes} bytes");
        assert!(challenges.take(149_999u64.to_le_bytes()).is_some());
    }
}
