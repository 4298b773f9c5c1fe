//! Opening and closing regions, and serving peers' one-sided requests on them.

use std::{hint::cold_path, os::fd::AsFd, slice};

use super::{
    initiator::rights,
    records::{Destination, Inbound, Outbound, Place, Role},
    regions::{Allocation, Mapping},
    state::{Engine, State},
    wire::{self, Checked, Violation, require},
};
use crate::{
    atomic::{self, Op, Type},
    buffer::Buffer,
    completion::{Completion, Events, Kind},
    copy::copy,
    error::{ErrorKind, Result},
    frame::{Header, MIN_BODY},
    limits::{MAX_ATOMIC_BYTES, MAX_MESSAGE, MAX_PENDING},
    operation::{Access, Flags, Key, Options, Peer},
    provider::{
        Link,
        contract::{Slot, WayBack},
    },
};

/// What a request is answered with.
enum Answer<'a> {
    Done(Option<ErrorKind>),
    /// They may lie in a region, so they are copied before anything else happens.
    Bytes(&'a [u8]),
    Later,
}

impl State {
    /// Checks a request against its region. Returns where it starts, and the region's rights.
    #[inline(always)]
    fn visit(
        &mut self,
        slot: Slot,
        header: &Header,
        len: usize,
        needs: Access,
    ) -> Option<(Place, *mut u8, Access)> {
        let (region, place, start) =
            self.regions.admit(Key(header.first), header.second, len, needs)?;
        let access = region.access;
        if region.first_visit(slot) {
            self.regions.to_offer.push((slot, place.key));
            // The answer may go straight back, which would leave the agenda unread.
            self.list(slot);
        }
        Some((place, start, access))
    }

    /// Serves a request that came whole, and answers it.
    #[inline(never)]
    pub fn on_request(
        &mut self,
        from: (Slot, Link, &mut impl WayBack),
        header: &Header,
        body: &[u8],
    ) -> Checked {
        let (slot, link, mut old) = (from.0, from.1, std::mem::take(&mut self.scratch));
        let answer = match header.kind {
            wire::PUT => Ok(self.on_put(slot, header, body)),
            wire::GET => self.on_get(slot, header, body),
            _ => self.on_atomic(slot, header, body, &mut old),
        };
        let frame = match answer? {
            Answer::Done(error) => Some((wire::done(header.id, error), &[][..])),
            Answer::Bytes(bytes) => Some((wire::header(wire::REPLY, header.id, 0, 0), bytes)),
            Answer::Later => None,
        };
        if let Some((header, body)) = frame {
            self.answer_soon(from, header, body);
        }
        self.scratch = old;
        self.count_received(link, 1);
        Ok(())
    }

    #[inline(always)]
    fn on_put(&mut self, slot: Slot, header: &Header, body: &[u8]) -> Answer<'static> {
        let Some((_, to, _)) = self.visit(slot, header, body.len(), Access::WRITE) else {
            return Answer::Done(Some(ErrorKind::Access));
        };
        // SAFETY: the range lies in an open region.
        unsafe { copy(body.as_ptr(), to, body.len()) };
        self.reports.count(Events::REMOTE_WRITE, body.len());
        Answer::Done(None)
    }

    pub fn on_put_start(&mut self, slot: Slot, header: &Header, body: &[u8]) -> Checked {
        let (start, first) = wire::split::<wire::PutStart>(body)?;
        let (id, len) = (header.id, start.len as usize);
        let fresh = !self.arriving.contains_key(&(slot, id)) && (id as usize) < 2 * MAX_PENDING;
        require(fresh && first.len() <= len && len <= MAX_MESSAGE, "a malformed put")?;
        let data = (header.flags & wire::HAS_DATA != 0).then_some(start.data);
        let to = match self.visit(slot, header, len, Access::WRITE) {
            Some((place, ..)) => Destination::Region { place, data },
            None => Destination::Refused,
        };
        let flags = wire::ON_DELIVERY;
        let index =
            self.admit(Inbound { slot, id, flags, arrived: 0, granted: len, settled: true, to });
        self.absorb(index, first);
        Ok(())
    }

    /// A put that came in pieces is whole.
    pub fn written(&mut self, slot: Slot, place: Place, len: usize, data: Option<u64>) {
        let entry =
            Completion::new(Kind::RemoteWrite, place.key.0, self.contacts[slot].source, len);
        let flags = if data.is_some() { Flags::empty() } else { Flags::QUIET };
        self.reports.report(Completion { data, offset: place.offset, ..entry }, flags);
    }

    #[inline(always)]
    fn on_get<'a>(&mut self, slot: Slot, header: &Header, body: &[u8]) -> Checked<Answer<'a>> {
        let len = wire::split::<u64>(body)?.0 as usize;
        let Some((place, from, _)) = self.visit(slot, header, len, Access::READ) else {
            return Ok(Answer::Done(Some(ErrorKind::Access)));
        };
        let session = &self.contacts[slot].session;
        // A copy in the lane is quickest, but must not pile up for a peer that is not reading.
        if len == 0 || (len <= MIN_BODY && session.outlet.backlog() < 16 * MIN_BODY) {
            // SAFETY: the range lies in an open region; the slice serves one copy.
            let bytes = if len == 0 { &[] } else { unsafe { slice::from_raw_parts(from, len) } };
            self.reports.count(Events::REMOTE_READ, len);
            return Ok(Answer::Bytes(bytes));
        }
        require(session.bulk.len() < 2 * MAX_PENDING, "too many gets")?;
        let role = Role::Reply { id: header.id, place };
        let reply = self.outbound(slot, role, Buffer::new(from, len), &Options::default());
        let id = self.outbound.insert(Outbound { granted: len, confirmed: false, ..reply });
        self.contacts[slot].session.bulk.push_back(id as u32);
        self.list(slot);
        Ok(Answer::Later)
    }

    #[inline(always)]
    fn on_atomic<'a>(
        &mut self,
        slot: Slot,
        header: &Header,
        body: &[u8],
        old: &'a mut Vec<u8>,
    ) -> Checked<Answer<'a>> {
        const MALFORMED: &str = "a malformed atomic operation";
        let op = Op::from_code(header.detail[0]).ok_or(Violation(MALFORMED))?;
        let ty = Type::from_code(header.detail[1]).ok_or(Violation(MALFORMED))?;
        let (len, (operands, compare)) = match op {
            Op::Read => (wire::split::<u64>(body)?.0 as usize, Default::default()),
            _ if op.compares() => (body.len() / 2, body.split_at(body.len() / 2)),
            _ => (body.len(), (body, &[][..])),
        };
        let sound =
            atomic::supported(ty, op) && len <= MAX_ATOMIC_BYTES && len.is_multiple_of(ty.size());
        require(sound, MALFORMED)?;
        let fetches = header.flags & wire::FETCH != 0;
        let Some((_, at, access)) = self.visit(slot, header, len, rights(op, fetches)) else {
            return Ok(Answer::Done(Some(ErrorKind::Access)));
        };
        if at.addr() & (ty.align() - 1) != 0 {
            return Ok(Answer::Done(Some(ErrorKind::Invalid)));
        }

        if old.len() < len {
            cold_path();
            old.resize(len, 0);
        }
        let old = &mut old[..len];
        let apply =
            if access.contains(Access::CPU_ATOMICS) { atomic::apply_shared } else { atomic::apply };
        // SAFETY: the range lies in an open region and is aligned, and the lengths were checked.
        unsafe {
            apply(
                ty,
                op,
                at,
                len / ty.size(),
                operands,
                &compare[..compare.len().min(len)],
                fetches.then_some(&mut old[..]),
            )
        };
        self.reports.count(if fetches { Events::REMOTE_READ } else { Events::REMOTE_WRITE }, len);
        Ok(if fetches { Answer::Bytes(old) } else { Answer::Done(None) })
    }
}

impl Engine {
    /// # Safety
    /// As for [`crate::Endpoint::register`].
    pub unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
        key: Option<Key>,
    ) -> Result<Key> {
        self.state.check_open()?;
        self.state.stirred = true;
        self.state.regions.add(start, len, access, key)
    }

    pub fn adopt(&mut self, allocation: Allocation, len: usize, access: Access) -> Result<Key> {
        self.state.check_open()?;
        self.state.stirred = true;
        let direct = !self.state.reports.counts_remote_access();
        self.state.regions.add_allocated(allocation, len, access, direct)
    }

    pub fn close_region(&mut self, key: Key) {
        for slot in self.state.regions.close(key) {
            self.state.tell(slot, &wire::header(wire::UNMAP, 0, key.0, 0));
        }
        self.await_rdma_in(key);
    }

    pub fn take_mapping(&mut self, peer: Peer, key: Key) -> Option<Mapping> {
        self.trade_files();
        self.state.regions.mapped.remove(&(self.state.table.slot(peer)?, key))
    }

    /// Passes allocated regions' files to peers on the host, and maps those passed here.
    #[cold]
    pub(super) fn trade_files(&mut self) {
        while let Some((slot, key)) = self.state.regions.to_offer.pop() {
            let link = self.state.contacts[slot].session.outlet.link();
            if link.is_none() {
                self.state.regions.unoffer(slot, key);
            } else if self
                .state
                .regions
                .file(key)
                .is_some_and(|file| self.providers.share(link, file))
            {
                self.state.tell(slot, &wire::header(wire::MAP, 0, 0, 0));
            }
        }
        while let Some((slot, link)) = self.state.regions.to_take.pop() {
            while let Some(file) = self.providers.take_shared(link) {
                self.state.regions.map(slot, file.as_fd());
            }
        }
    }
}
