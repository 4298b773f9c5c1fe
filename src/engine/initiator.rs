//! Starting one-sided operations, and taking their replies.

use std::{
    hint::cold_path,
    sync::atomic::{Ordering, fence},
};

use super::{
    records::{Outbound, Role},
    sizes::{SizeOption, check_segments},
    state::{Engine, State},
    wire::{self, Checked, require},
};
use crate::{
    atomic::{self, Op, Type},
    buffer::Buffer,
    completion::{Completion, Kind},
    error::{Error, ErrorKind, Result},
    frame::{Body, Header},
    operation::{Access, Flags, Options, Posted, Target},
    provider::contract::Slot,
};

/// Requests carry copies of their operands, so a peer that does not keep up has to stall them.
const BACKLOG: usize = 4 << 20;

/// An atomic operation's arguments.
pub struct Atomic<'a> {
    pub op: Op,
    pub ty: Type,
    pub operands: &'a [u8],
    pub compare: &'a [u8],
    pub result: Buffer,
}

impl Atomic<'_> {
    /// The bytes of target memory that it covers.
    pub fn len(&self) -> usize {
        if self.op == Op::Read { self.result.len() } else { self.operands.len() }
    }

    fn fetches(&self) -> bool {
        self.op == Op::Read || !self.result.is_empty()
    }

    #[inline(always)]
    fn check(&self) -> Result<()> {
        let (op, ty, len) = (self.op, self.ty, self.len());
        if !atomic::supported(ty, op) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("{op:?} is not defined on {ty:?}"),
            ));
        }
        let problem = if !len.is_multiple_of(ty.size()) {
            "an atomic operation takes a whole number of elements"
        } else if op == Op::Read && !self.operands.is_empty() {
            "an atomic read takes no operands; its result buffer says how much to read"
        } else if self.compare.len() != if op.compares() { len } else { 0 } {
            "comparing operations take as many compare values as operands, and others none"
        } else if self.result.len() != len && (op.compares() || self.fetches()) {
            "the result buffer of an atomic operation must be as long as its operands"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

/// The rights that an atomic operation needs.
#[inline]
pub fn rights(op: Op, fetches: bool) -> Access {
    match (op, fetches) {
        (Op::Read, _) => Access::READ,
        (_, true) => Access::READ | Access::WRITE,
        (_, false) => Access::WRITE,
    }
}

impl State {
    /// # Safety
    /// `buffer` is valid.
    #[inline(always)]
    unsafe fn prepare(&mut self, target: &Target, buffer: &Buffer) -> Result<Slot> {
        check_segments(buffer)?;
        // SAFETY: the caller's promise.
        if unsafe { buffer.needs_caller() } {
            return Err(Error::invalid("a one-sided operation's cursor must run on any thread"));
        }
        let slot = self.slot_of(target.peer)?;
        if self.contacts[slot].session.outlet.backlog() > BACKLOG {
            return Err(ErrorKind::Again.into());
        }
        self.check_room()?;
        Ok(slot)
    }

    /// Where the target lies in this process, if the operation may go there now.
    #[inline(always)]
    fn mapped(
        &self,
        slot: Slot,
        target: &Target,
        len: usize,
        needs: Access,
        flags: Flags,
    ) -> Option<*mut u8> {
        if self.regions.mapped.is_empty() || self.must_hold(slot, flags) {
            return None;
        }
        cold_path();
        self.regions.mapped.get(&(slot, target.key))?.direct(target.offset, len, needs)
    }

    #[inline]
    fn tally(&mut self, slot: Slot, len: usize) {
        let tally = &mut self.contacts[slot].session.tally;
        tally.messages += 1;
        tally.one_sided += 1;
        tally.bytes += len as u64;
    }

    fn done_directly(&mut self, slot: Slot, kind: Kind, len: usize, options: &Options) -> Posted {
        self.tally(slot, len);
        let entry = Completion::new(kind, options.context, self.contacts[slot].source, len);
        self.reports.report_at_once(entry, options.flags)
    }

    /// The header of the next request that goes to a target's engine.
    #[inline(always)]
    fn request_header(&self, kind: u8, target: &Target) -> Header {
        wire::header(kind, self.outbound.vacant_key() as u32, target.key.0, target.offset)
    }

    /// Counts that request, and returns its record.
    #[inline(always)]
    fn book(&mut self, slot: Slot, role: Role, buffer: Buffer, options: &Options) -> Outbound {
        self.reach(slot);
        self.tally(slot, buffer.len());
        self.one_sided += 1;
        self.contacts[slot].session.one_sided += 1;
        self.outbound(slot, role, buffer, options)
    }

    /// The get or fetch that a `REPLY` of `len` bytes continues.
    #[inline]
    pub fn answered(&mut self, slot: Slot, header: &Header, len: usize) -> Checked<&mut Outbound> {
        let operation = self.named(slot, header.id)?;
        let next = matches!(operation.role, Role::Read)
            && header.first == operation.moved as u64
            && len <= operation.buffer.len() - operation.moved;
        require(next, "a reply that was not asked for")?;
        Ok(operation)
    }

    #[inline(always)]
    pub fn on_reply(&mut self, slot: Slot, header: &Header, body: &[u8]) -> Checked {
        let operation = self.answered(slot, header, body.len())?;
        // SAFETY: the operation is pending, so its buffer is valid, and the body fits in it.
        unsafe { operation.buffer.write(operation.moved, body) };
        operation.moved += body.len();
        self.end_if_answered(header.id);
        Ok(())
    }

    pub fn reply_landing(&mut self, slot: Slot, header: &Header, len: usize) -> Option<*mut u8> {
        let operation = self.answered(slot, header, len).ok()?;
        Some(operation.buffer.start()?.wrapping_add(operation.moved))
    }

    #[inline]
    pub fn on_reply_landed(&mut self, slot: Slot, header: &Header, len: usize) -> Checked {
        self.answered(slot, header, len)?.moved += len;
        self.end_if_answered(header.id);
        Ok(())
    }

    #[inline(always)]
    fn end_if_answered(&mut self, id: u32) {
        let operation = &self.outbound[id as usize];
        if operation.moved == operation.buffer.len() {
            self.finish(id, None);
            self.sated = self.outbound.is_empty();
        }
    }
}

impl Engine {
    /// Starts a request that is one frame, whose body is `front` and then `back`. Where a ring takes
    /// it at once, it is on its way while the books are done.
    #[inline(always)]
    fn request(
        &mut self,
        (slot, role, buffer): (Slot, Role, Buffer),
        options: &Options,
        header: Header,
        [front, back]: [&[u8]; 2],
    ) -> Posted {
        let state = &mut self.state;
        let sent = back.is_empty()
            && !state.must_hold(slot, options.flags)
            && state.contacts[slot].session.outlet.express_locally(
                &mut self.providers,
                header,
                front,
            );
        if !sent {
            cold_path();
            let operation = state.book(slot, role, buffer, options);
            return self.open(operation, &{ header }, front, &Body::of(back));
        }
        let operation = state.book(slot, role, buffer, options);
        state.outbound.insert(operation);
        state.mark_opened(header.id);
        Posted::Pending
    }

    /// Runs `post`, which starts a write of `len` bytes whose first frame holds them all, as an
    /// inject.
    pub fn inject_with(
        &mut self,
        option: SizeOption,
        len: usize,
        options: Options,
        post: impl FnOnce(&mut Self, Options) -> Result<Posted>,
    ) -> Result<()> {
        self.state.sizes.check(option, len)?;
        post(self, options.flags(Flags::QUIET | Flags::ASSURED)).map(drop)
    }

    /// # Safety
    /// As for [`crate::Endpoint::put`].
    #[inline(always)]
    pub unsafe fn put(
        &mut self,
        target: Target,
        buffer: Buffer,
        options: Options,
    ) -> Result<Posted> {
        let (state, len) = (&mut self.state, buffer.len());
        state.sizes.check(SizeOption::MaxRma, len)?;
        // SAFETY: the caller's promise.
        let slot = unsafe { state.prepare(&target, &buffer) }?;
        state.check_assured(slot, len, options.flags)?;
        let mapped = state.mapped(slot, &target, len, Access::WRITE, options.flags);
        if let (Some(to), None) = (mapped, options.data) {
            // SAFETY: the range is mapped. The slice serves one copy and is never read.
            unsafe { buffer.read(0, std::slice::from_raw_parts_mut(to, len)) };
            // Completion promises that the bytes are visible.
            fence(Ordering::SeqCst);
            return Ok(state.done_directly(slot, Kind::Write, len, &options));
        }
        let header = state.request_header(wire::PUT, &target);
        let whole = len <= wire::INLINE && options.data.is_none();
        // SAFETY: the caller's promise.
        if let Some(bytes) = unsafe { buffer.bytes(0, len) }.filter(|_| whole) {
            return Ok(self.request((slot, Role::Write, buffer), &options, header, [bytes, &[]]));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { self.put_in_pieces(slot, target, buffer, options) })
    }

    /// # Safety
    /// As for [`Self::put`].
    #[cold]
    unsafe fn put_in_pieces(
        &mut self,
        slot: Slot,
        target: Target,
        buffer: Buffer,
        options: Options,
    ) -> Posted {
        let (mut header, len) = (self.state.request_header(wire::PUT, &target), buffer.len());
        let mut operation = self.state.book(slot, Role::Write, buffer, &options);
        let inline = if len <= wire::INLINE { len } else { 0 };
        // SAFETY: the caller's promise.
        let first = unsafe { Body::new(&buffer, 0, inline) };
        if inline == len && options.data.is_none() {
            return self.open(operation, &header, &[], &first);
        }
        (operation.moved, operation.granted) = (inline, len);
        header.kind = wire::PUT_START;
        header.flags = if options.data.is_some() { wire::HAS_DATA } else { 0 };
        let start = wire::PutStart { len: len as u64, data: options.data.unwrap_or(0) };
        self.open(operation, &header, bytemuck::bytes_of(&start), &first)
    }

    /// # Safety
    /// As for [`crate::Endpoint::get`].
    #[inline(always)]
    pub unsafe fn get(
        &mut self,
        target: Target,
        buffer: Buffer,
        options: Options,
    ) -> Result<Posted> {
        let (state, len) = (&mut self.state, buffer.len());
        state.sizes.check(SizeOption::MaxRma, len)?;
        // SAFETY: the caller's promise.
        let slot = unsafe { state.prepare(&target, &buffer) }?;
        if let Some(from) = state.mapped(slot, &target, len, Access::READ, options.flags) {
            // SAFETY: the range is mapped. The slice serves one copy, which a racing write can tear.
            unsafe { buffer.write(0, std::slice::from_raw_parts(from, len)) };
            fence(Ordering::Acquire);
            return Ok(state.done_directly(slot, Kind::Read, len, &options));
        }
        let (header, wanted) = (state.request_header(wire::GET, &target), len as u64);
        Ok(self.request((slot, Role::Read, buffer), &options, header, [&wanted.to_le_bytes(), &[]]))
    }

    /// # Safety
    /// As for [`crate::Endpoint::atomic`].
    #[inline(always)]
    pub unsafe fn atomic(
        &mut self,
        target: Target,
        call: Atomic<'_>,
        options: Options,
    ) -> Result<Posted> {
        call.check()?;
        let (state, len, fetches) = (&mut self.state, call.len(), call.fetches());
        let Atomic { op, ty, operands, compare, result } = call;
        state.sizes.check(SizeOption::MaxAtomic, len)?;
        // SAFETY: the caller's promise.
        let slot = unsafe { state.prepare(&target, &result) }?;
        // However long the operands are, they go in the request.
        state.check_assured(slot, 0, options.flags)?;
        let (role, kind) =
            if fetches { (Role::Read, Kind::Read) } else { (Role::Write, Kind::Write) };

        // An earlier request that is still on its way has to apply first.
        let in_turn = ty.size() <= 8 && state.contacts[slot].session.one_sided == 0;
        let mapped = state.mapped(slot, &target, len, rights(op, fetches), options.flags);
        if let Some(at) = mapped.filter(|at| in_turn && at.addr().is_multiple_of(ty.align())) {
            state.scratch.resize(result.len(), 0);
            let old = fetches.then_some(&mut state.scratch[..]);
            // SAFETY: the range is mapped and aligned, and the result is as long as the scratch.
            unsafe {
                atomic::apply_shared(ty, op, at, len / ty.size(), operands, compare, old);
                result.write(0, &state.scratch);
            }
            return Ok(state.done_directly(slot, kind, len, &options));
        }

        // A base operation's buffer only gives its entry a length.
        let buffer = if fetches { result } else { operands.into() };
        let mut header = state.request_header(wire::ATOMIC, &target);
        header.detail = [op as u8, ty as u8];
        header.flags = if fetches { wire::FETCH } else { 0 };
        let front = if op == Op::Read { &(len as u64).to_le_bytes() } else { operands };
        Ok(self.request((slot, role, buffer), &options, header, [front, compare]))
    }
}
