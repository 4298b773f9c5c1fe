//! A rank's state, its messages, and what it does when a call fails.

use crate::collective::{
    Contexts, Member,
    board::Board,
    failure::{Cause, Failure},
    plan::Program,
    topology::Topology,
};
use crate::{
    Buffer, Completion, Endpoint, Error, ErrorKind, Filter, Flags, Kind, Options, Peer, Posted,
    Received, RecvId, Region, Segment, Source, Tag, limits::MAX_INJECT,
};

/// Says that its sender has come to a meeting. Calls have the tags from 1 on.
pub const NUDGE: Tag = Tag::ccl(0);
/// Copying a message this long takes more time than asking for it.
const WORTH_ASKING: usize = 512 << 10;

/// An operation that did not end as it was posted.
#[derive(Clone, Copy)]
struct Pending {
    rank: u32,
    kind: Kind,
    id: RecvId,
    len: usize,
}

pub struct Run {
    pub(super) endpoint: Endpoint,
    pub(super) contexts: Contexts,
    pub members: Box<[Member]>,
    pub topology: Topology,
    pub strict: bool,
    pub program: Program,
    pub board: Option<Board>,
    pub failure: Option<Failure>,
    /// The step to take.
    pub next: usize,
    calls: u64,
    tag: Tag,
    /// What this rank's messages and marks carry: the call's digest, or news of a failure.
    pub(super) word: u64,
    /// What has been posted since the last wait, and the entries that have come for it.
    posted: Vec<Pending>,
    ended: Vec<(Source, Kind)>,
    /// What the receives since the last wait have room for and have not got.
    unfilled: usize,
    pub(super) at_meeting: bool,
    /// The pending receive is for a nudge.
    pub(super) parked: bool,
    /// It has failed in a way that others may never answer, and waits for nobody.
    detached: bool,
    /// The leader's board, while the others fetch it.
    pub(super) region: Option<Region>,
}

impl Run {
    pub fn new(
        endpoint: Endpoint,
        topology: Topology,
        members: Box<[Member]>,
        contexts: Contexts,
    ) -> Self {
        Self {
            endpoint,
            contexts,
            members,
            topology,
            strict: true,
            program: Program::default(),
            board: None,
            failure: None,
            next: 0,
            calls: 0,
            tag: NUDGE,
            word: 0,
            posted: Vec::new(),
            ended: Vec::new(),
            unfilled: 0,
            at_meeting: false,
            parked: false,
            detached: false,
            region: None,
        }
    }

    /// Starts on the program. Not all hosts set up a board, so that shares the next call's tag.
    #[inline]
    pub fn begin(&mut self, digest: u64, is_call: bool) {
        (self.next, self.tag) = (0, Tag::ccl(self.calls + 1));
        self.calls += u64::from(is_call);
        if self.failure.is_none() {
            self.word = digest;
        }
    }

    pub(super) fn options(&self) -> Options {
        let context = if self.detached { self.contexts.ignored } else { self.contexts.team };
        Options::new(context).flags(Flags::IMMEDIATE)
    }

    fn buffer(&self, data: Segment) -> Buffer {
        if self.failure.is_some() { Buffer::EMPTY } else { Buffer::new(data.start, data.len) }
    }

    pub(super) fn expect(&mut self, rank: u32, kind: Kind, id: RecvId, len: usize) {
        if !self.detached {
            self.posted.push(Pending { rank, kind, id, len });
        }
    }

    pub(super) unsafe fn send(&mut self, rank: u32, data: Segment) {
        let Member { peer, group } = self.members[rank as usize];
        let mut options = self.options().data(self.word);
        // Among several ranks one is often late, and the others have work for the round trip.
        options.flags.set(Flags::UNBUFFERED, self.members.len() > 2 && data.len >= WORTH_ASKING);
        // SAFETY: as for `proceed`, and the next wait holds the data until the send has ended.
        match unsafe { self.endpoint.send(peer, group, self.tag, self.buffer(data), options) } {
            Ok(Posted::Done) => {}
            Ok(Posted::Pending) => self.expect(rank, Kind::Send, RecvId::default(), data.len),
            Err(error) => self.refused(error),
        }
    }

    pub(super) unsafe fn recv(&mut self, rank: u32, data: Segment) {
        self.unfilled += data.len;
        // SAFETY: as for `send`.
        unsafe { self.post_recv(rank, self.tag, self.buffer(data)) };
    }

    pub(super) unsafe fn post_recv(&mut self, rank: u32, tag: Tag, buffer: Buffer) {
        let (peer, group) =
            (self.members[rank as usize].peer, self.members[self.topology.rank].group);
        let filter = Filter::new(tag).from(peer).group(group);
        // SAFETY: the caller's promise.
        match unsafe { self.endpoint.recv(filter, buffer, self.options()) } {
            Ok(Received::Done(entry)) => self.inspect(&entry),
            Ok(Received::Pending(id)) => self.expect(rank, Kind::Recv, id, buffer.len()),
            Err(error) => self.refused(error),
        }
    }

    #[inline]
    pub fn deliver(&mut self, entry: &Completion) {
        self.ended.push((entry.source, entry.kind));
        self.inspect(entry);
    }

    #[inline]
    fn inspect(&mut self, entry: &Completion) {
        let parked = std::mem::take(&mut self.parked);
        if entry.error.is_some() || entry.data.is_some_and(|word| word != self.word) {
            self.look_into(entry, parked);
        } else if entry.kind == Kind::Recv {
            self.unfilled = self.unfilled.saturating_sub(entry.len);
        }
    }

    #[cold]
    fn look_into(&mut self, entry: &Completion, parked: bool) {
        let source = |member: &Member| Source::Peer(member.peer) == entry.source;
        let rank = self.members.iter().position(source).unwrap_or(self.topology.rank) as u32;
        // A rank may come to its last meeting and leave the job before its nudge is out.
        if parked && entry.error == Some(ErrorKind::PeerLost) && self.awaited() != Some(rank) {
            return;
        }
        match (entry.error, entry.data) {
            (None | Some(ErrorKind::Truncated), word) => {
                self.fail(Failure::heard(rank, word.unwrap_or_default()))
            }
            (Some(kind), _) => {
                let why = self.endpoint.explain(entry).err().unwrap_or(kind.into());
                let error = Error::new(kind, format!("a collective call lost rank {rank}: {why}"));
                self.fail(Failure { cause: Cause::Lost, rank, error });
                // The rank was aborted, and later steps would wait for it again.
                if kind == ErrorKind::Cancelled {
                    self.let_go();
                }
            }
        }
    }

    #[inline]
    pub(super) fn has_settled(&mut self) -> bool {
        let settled = self.ended.len() >= self.posted.len();
        if settled {
            self.ended.clear();
            self.posted.clear();
        }
        settled
    }

    pub(super) fn check_filled(&mut self) {
        if std::mem::take(&mut self.unfilled) > 0 && self.strict && self.failure.is_none() {
            self.fail(Failure::new(Cause::Disagrees, self.topology.rank as u32));
        }
    }

    #[cold]
    pub(super) fn refused(&mut self, error: Error) {
        self.fail(Failure { cause: Cause::GaveUp, rank: self.topology.rank as u32, error });
    }

    #[cold]
    pub fn fail(&mut self, failure: Failure) {
        if self.failure.is_some() {
            return;
        }
        let disagrees = failure.cause == Cause::Disagrees;
        self.word = failure.news();
        self.failure = Some(failure);
        if let Some(board) = &self.board {
            board.leave(self.word);
            self.nudge_askers();
        }
        // Ranks that disagree may be running different algorithms.
        if disagrees {
            self.let_go();
        }
    }

    /// Ends what is pending, and posts it again with no memory and nobody waiting for it.
    #[cold]
    pub fn let_go(&mut self) {
        if std::mem::replace(&mut self.detached, true) {
            return;
        }
        let (mut open, mut ended) = (self.posted.clone(), self.ended.clone());
        let peer = |pending: &Pending| self.members[pending.rank as usize].peer;
        open.retain(|pending| {
            let entry = (Source::Peer(peer(pending)), pending.kind);
            ended.iter().position(|&ended| ended == entry).map(|at| ended.remove(at)).is_none()
        });
        // A rank that disagrees is still running, so a short message to or from it ends by itself.
        let disagrees = self.failure.as_ref().is_some_and(|f| f.cause == Cause::Disagrees);
        let mut busy: Vec<Peer> = Vec::new();
        open.retain(|pending| {
            if self.endpoint.withdraw(pending.id) {
                return true;
            }
            let stuck = !disagrees || pending.len > MAX_INJECT;
            busy.extend(stuck.then(|| peer(pending)));
            stuck
        });
        busy.sort_unstable();
        busy.dedup();
        // It fails only if the peer has been removed, with nothing pending.
        busy.into_iter().for_each(|peer| drop(self.endpoint.abort(peer)));
        let parked = self.parked;
        for Pending { rank, kind, .. } in open {
            // SAFETY: there is no memory.
            unsafe {
                match kind {
                    Kind::Send => self.send(rank, Segment::EMPTY),
                    Kind::Recv if !parked => self.recv(rank, Segment::EMPTY),
                    _ => {}
                }
            }
        }
    }
}
