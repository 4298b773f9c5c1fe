//! The steps that set up the board and meet at it.

use super::state::{NUDGE, Run};
use crate::{
    Access, Buffer, Flags, Key, Kind, Options, Posted, RecvId, Target,
    collective::{
        Member,
        board::{Board, Layout, Meeting},
        failure::Failure,
    },
};

impl Run {
    /// Returns whether this rank may go on.
    #[inline]
    pub(super) fn meet(&mut self) -> bool {
        let (Some(board), None) = (&mut self.board, &self.failure) else {
            self.at_meeting = false;
            return true;
        };
        if !std::mem::replace(&mut self.at_meeting, true) {
            board.arrive(self.word);
        }
        match board.look(self.word) {
            Meeting::Awaits(_) => return false,
            // Not sooner: an asker could not have gone on, and the fence would hold up the look.
            Meeting::Over => self.nudge_askers(),
            Meeting::Differs(local, word) => {
                self.fail(Failure::heard(self.topology.locals().ranks[local], word))
            }
        }
        self.at_meeting = false;
        true
    }

    #[inline(always)]
    pub(super) fn nudge_askers(&self) {
        if let Some(board) = self.board.as_ref().filter(|board| board.is_asked()) {
            self.nudge(board);
        }
    }

    #[cold]
    fn nudge(&self, board: &Board) {
        for local in board.askers() {
            let Member { peer, group } = self.members[self.topology.locals().ranks[local] as usize];
            let options = Options::new(self.contexts.ignored).flags(Flags::QUIET);
            // SAFETY: there is no memory. If it is refused, the endpoint is closed.
            drop(unsafe { self.endpoint.send(peer, group, NUDGE, Buffer::EMPTY, options) });
        }
    }

    /// The first rank that has yet to come to this meeting.
    pub(super) fn awaited(&mut self) -> Option<u32> {
        match self.board.as_mut().filter(|_| self.at_meeting)?.look(self.word) {
            Meeting::Awaits(local) => Some(self.topology.locals().ranks[local]),
            _ => None,
        }
    }

    pub fn park(&mut self) {
        let waits = self.has_settled() && self.failure.is_none();
        let Some(rank) = self.awaited().filter(|_| waits) else { return };
        self.nudge_askers();
        let local = self.topology.place(rank as usize).1;
        if self.board.as_ref().is_some_and(|board| board.ask(local)) {
            self.parked = true;
            // SAFETY: there is no memory.
            unsafe { self.post_recv(rank, NUDGE, Buffer::EMPTY) };
        }
    }

    /// Returns the key, or 0.
    #[cold]
    pub(super) fn open_board(&mut self) -> u64 {
        let locals = self.topology.locals();
        if locals.me == 0 {
            self.region = (self.endpoint.allocate(Layout::len(locals.len()), Access::READ))
                .inspect_err(|error| tracing::warn!("collectives will use messages: {error}"))
                .ok();
        }
        self.region.as_ref().map_or(0, |region| region.key().0)
    }

    #[cold]
    pub(super) fn visit_board(&mut self, key: Key) {
        let locals = self.topology.locals();
        let leader = locals.ranks[0];
        if locals.me == 0 || key.0 == 0 {
            return;
        }
        let target = Target { peer: self.members[leader as usize].peer, key, offset: 0 };
        // SAFETY: there is no memory.
        match unsafe { self.endpoint.get(target, Buffer::EMPTY, self.options()) } {
            Ok(Posted::Done) => {}
            Ok(Posted::Pending) => self.expect(leader, Kind::Read, RecvId::default(), 0),
            Err(error) => self.refused(error),
        }
    }

    #[cold]
    pub(super) fn take_board(&mut self, key: Key) -> bool {
        let locals = self.topology.locals();
        let mapping = match &self.region {
            Some(region) => region.mapping(),
            None => self.endpoint.take_mapping(self.members[locals.ranks[0] as usize].peer, key),
        };
        self.board = mapping.and_then(|mapping| Board::new(mapping, locals.len(), locals.me));
        self.board.is_some()
    }

    #[cold]
    pub(super) fn settle_board(&mut self, all_have_it: bool) {
        // An open region would keep a descriptor, and the progress thread busy.
        self.region = None;
        if self.failure.is_some() && self.board.is_some() {
            // Others may have settled either way. Those on the board have the news there.
            self.let_go();
        }
        if !all_have_it || self.failure.is_some() {
            self.board = None;
        }
    }
}
