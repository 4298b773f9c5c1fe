//! What the engine is waiting for, in words: the body of a hang report.

use super::{
    records::{Destination, Role},
    state::{Engine, State},
};
use crate::{
    matching::ANY_SOURCE,
    provider::contract::Slot,
    tag::{Format, Tag},
};

/// The most lines for one kind of thing.
const LINES: usize = 20;

/// The things that share a line.
#[derive(Clone, Copy, PartialEq)]
struct Topic {
    slot: Slot,
    /// The group, the tag, and the tag's bits that do not count.
    subject: Option<(u32, Tag, u64)>,
}

fn topic(slot: Slot, group: u32, tag: Tag, ignore: u64) -> Topic {
    Topic { slot, subject: Some((group, tag, ignore)) }
}

fn describe_tag(tag: Tag, ignore: u64) -> String {
    match (tag.format, ignore) {
        (Format::Untagged, _) => "untagged".into(),
        (Format::Mpi, _) if ignore & Tag::MPI_TAG_FIELD != 0 => "any tag".into(),
        (Format::Mpi, _) => format!("tag {}", tag.mpi_tag()),
        (_, u64::MAX) => "any tag".into(),
        (_, 0) if tag.value <= u32::MAX.into() => format!("tag {}", tag.value),
        (_, 0) => format!("tag {:#x}", tag.value),
        _ => format!("tag {:#x} ignoring {ignore:#x}", tag.value),
    }
}

fn count_of(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl State {
    fn describe_peer(&self, slot: Slot) -> String {
        if slot == ANY_SOURCE {
            return "any peer".into();
        }
        match (self.labels.get(&slot), self.contacts[slot].peer) {
            (Some(label), _) => label.to_string(),
            (None, Some(peer)) => format!("peer {}", peer.0),
            (None, None) => format!("endpoint {:016x}", self.contacts[slot].address.id()),
        }
    }

    /// A line for each of the first topics among `things`, which come with their lengths.
    fn summary(
        &self,
        (noun, preposition): (&str, &str),
        things: impl Iterator<Item = (Topic, usize)>,
    ) -> Vec<String> {
        let (mut sums, mut others) = (Vec::<(Topic, usize, usize)>::new(), 0);
        for (topic, len) in things {
            match sums.iter().position(|&(known, ..)| known == topic) {
                Some(at) => sums[at] = (topic, sums[at].1 + 1, sums[at].2.saturating_add(len)),
                None if sums.len() < LINES => sums.push((topic, 1, len)),
                None => others += 1,
            }
        }
        let lines = sums.into_iter().map(|(Topic { slot, subject }, count, bytes)| {
            let subject = subject.map_or(String::new(), |(group, tag, ignore)| {
                format!(", group {group}, {}", describe_tag(tag, ignore))
            });
            let (things, peer) = (count_of(count, noun), self.describe_peer(slot));
            format!("{things} {preposition} {peer}{subject} ({})", count_of(bytes, "byte"))
        });
        let rest =
            (others > 0).then(|| format!("and {}", count_of(others, &format!("more {noun}"))));
        lines.chain(rest).collect()
    }

    /// The peers that nothing can be sent to at present.
    fn obstacles(&self) -> impl Iterator<Item = String> {
        self.contacts.iter().zip(0..).filter_map(|(contact, slot)| {
            let (outlet, routing) = (&contact.session.outlet, &contact.session.routing);
            let obstacle = match outlet.link().is_some() {
                false if routing.ties.iter().any(|tie| !tie.up) => "has not answered a dial",
                true if outlet.backlog() > 0 => "is not reading, and its link is full",
                _ => return None,
            };
            Some(format!("{} {obstacle}", self.describe_peer(slot)))
        })
    }
}

impl Engine {
    /// A number that changes whenever anything is sent or received.
    pub fn motion(&self) -> u64 {
        let sessions = self.state.contacts.iter().map(|contact| &contact.session);
        sessions.map(|it| it.outlet.sent() + it.inlet.received() + it.tally.messages).sum()
    }

    pub fn pending(&self) -> Vec<String> {
        let state = &self.state;
        let queues = || Format::ALL.into_iter().zip(&state.queues);
        let posted = queues().flat_map(|(format, queues)| {
            queues.posted.iter().map(move |(_, it, recv)| {
                let tag = Tag { format, value: it.tag };
                (topic(it.source, it.group, tag, it.ignore), recv.buffer.len())
            })
        });
        let unexpected = queues().flat_map(|(format, queues)| {
            queues.unexpected.iter().map(move |(_, it, message)| {
                (topic(it.source, it.group, Tag { format, value: it.tag }, 0), message.len)
            })
        });
        let claimed = state.claimed.iter().map(|(_, &(format, it, ref message))| {
            (topic(it.source, it.group, Tag { format, value: it.tag }, 0), message.len)
        });
        let sends = state.outbound.iter().filter_map(|(_, it)| match it.role {
            Role::Send((group, tag)) | Role::Unlinked((group, tag)) => {
                Some((topic(it.slot, group, tag, 0), it.buffer.len()))
            }
            _ => None,
        });
        let one_sided = (state.outbound.iter())
            .filter(|(_, it)| matches!(it.role, Role::Read | Role::Write))
            .map(|(_, it)| (Topic { slot: it.slot, subject: None }, it.buffer.len()));
        let matched = state.inbound.iter().filter_map(|(_, it)| match &it.to {
            Destination::Recv { label, .. } => {
                Some((Topic { slot: it.slot, subject: None }, label.len))
            }
            _ => None,
        });
        [
            state.summary(("posted receive", "from"), posted),
            state.summary(("unexpected message", "from"), unexpected),
            state.summary(("claimed message", "from"), claimed),
            state.summary(("half-received message", "from"), matched),
            state.summary(("pending send", "to"), sends),
            state.summary(("pending one-sided operation", "with"), one_sided),
            state.obstacles().take(LINES).collect(),
        ]
        .concat()
    }
}
