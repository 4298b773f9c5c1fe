//! Transfers that arrive in pieces: where each piece goes, asking for more, and their end.

use super::{
    records::{Destination, Inbound, Label, Recv},
    state::State,
    wire::{self, Checked, Violation, require},
};
use crate::{
    copy::{append, copy_piece},
    error::ErrorKind,
    frame::Header,
    provider::contract::Slot,
};

/// How far a sender may run ahead of a cursor that only the caller can work.
const CURSOR_WINDOW: usize = 4 << 20;

impl State {
    pub fn admit(&mut self, transfer: Inbound) -> u32 {
        let key = (transfer.slot, transfer.id);
        let index = self.inbound.insert(transfer) as u32;
        self.arriving.insert(key, index);
        index
    }

    /// The transfer that a `DATA` frame of `len` bytes continues.
    #[inline]
    pub fn continued(&self, slot: Slot, header: &Header, len: usize) -> Checked<u32> {
        let &index =
            self.arriving.get(&(slot, header.id)).ok_or(Violation("data of no transfer"))?;
        let transfer = &self.inbound[index as usize];
        let next =
            header.first == transfer.arrived as u64 && len <= transfer.granted - transfer.arrived;
        require(next, "data that was not asked for")?;
        Ok(index)
    }

    #[inline]
    pub fn on_data(&mut self, slot: Slot, header: &Header, body: &[u8]) -> Checked {
        let index = self.continued(slot, header, body.len())?;
        self.absorb(index, body);
        Ok(())
    }

    pub fn data_landing(&mut self, slot: Slot, header: &Header, len: usize) -> Option<*mut u8> {
        self.landing_of(self.continued(slot, header, len).ok()?, len)
    }

    /// Where a transfer's next `len` bytes may be written directly.
    pub fn landing_of(&self, index: u32, len: usize) -> Option<*mut u8> {
        let transfer = &self.inbound[index as usize];
        let start = match &transfer.to {
            Destination::Recv { recv, .. } if transfer.arrived + len <= recv.buffer.len() => {
                recv.buffer.start()
            }
            Destination::Region { place, .. } => self.regions.address(*place),
            _ => None,
        };
        Some(start?.wrapping_add(transfer.arrived))
    }

    pub fn on_data_landed(&mut self, slot: Slot, header: &Header, len: usize) -> Checked {
        let index = self.continued(slot, header, len)?;
        let transfer = &mut self.inbound[index as usize];
        if matches!(transfer.to, Destination::Region { place, .. } if !self.regions.is_open(place))
        {
            transfer.to = Destination::Refused;
        }
        transfer.arrived += len;
        self.advance(index);
        Ok(())
    }

    /// Takes the next bytes of a transfer, which are within what was granted.
    #[inline]
    pub fn absorb(&mut self, index: u32, bytes: &[u8]) {
        let transfer = &mut self.inbound[index as usize];
        let offset = transfer.arrived;
        transfer.arrived += bytes.len();
        match &mut transfer.to {
            Destination::Staging(staged) => append(bytes, staged),
            Destination::Recv { recv, undelivered, .. } => {
                let fitting = &bytes[..bytes.len().min(recv.buffer.len().saturating_sub(offset))];
                // SAFETY: a pending receive's buffer is valid.
                if self.on_thread && unsafe { recv.buffer.needs_caller() }
                    || !undelivered.is_empty()
                {
                    if undelivered.is_empty() && !fitting.is_empty() {
                        self.deferred.push(index);
                        self.caller_needed = true;
                    }
                    append(fitting, undelivered);
                } else if !fitting.is_empty() {
                    // SAFETY: as above, and the bytes were cut to fit.
                    unsafe { recv.buffer.write(offset, fitting) };
                }
            }
            Destination::Region { place, .. } => match self.regions.address(*place) {
                // SAFETY: the region is open, and the whole put was checked against its length.
                Some(start) => unsafe { copy_piece(bytes.as_ptr(), start, offset, bytes.len()) },
                None => transfer.to = Destination::Refused,
            },
            Destination::Discard | Destination::Refused => {}
        }
        self.advance(index);
    }

    /// Asks the sender for the bytes up to `upto`.
    pub fn request(&mut self, index: u32, upto: usize, last: bool) {
        let transfer = &mut self.inbound[index as usize];
        transfer.granted = transfer.granted.max(upto);
        transfer.settled = last;
        let go = wire::header(wire::GO, transfer.id, transfer.granted as u64, 0);
        let slot = transfer.slot;
        self.answer(slot, &Header { flags: go.flags | (u8::from(last) * wire::LAST), ..go }, &[]);
    }

    /// Asks for as much as the destination can take now.
    #[inline]
    pub fn request_more(&mut self, index: u32) {
        let transfer = &self.inbound[index as usize];
        if transfer.settled {
            return;
        }
        match &transfer.to {
            Destination::Discard => self.request(index, 0, true),
            Destination::Recv { recv, label, undelivered } => {
                let wanted = label.len.min(recv.buffer.len());
                let window_end = transfer.arrived - undelivered.len() + CURSOR_WINDOW;
                // SAFETY: a pending receive's buffer is valid.
                if wanted <= window_end || !unsafe { recv.buffer.needs_caller() } {
                    self.request(index, wanted, true);
                } else if transfer.granted + CURSOR_WINDOW / 2 <= window_end {
                    self.request(index, window_end, false);
                }
            }
            _ => {}
        }
    }

    #[inline]
    pub fn advance(&mut self, index: u32) {
        self.request_more(index);
        if self.inbound[index as usize].complete() {
            self.conclude(index);
        }
    }

    /// All bytes have arrived. A transfer that is staged or undelivered comes here once more.
    fn conclude(&mut self, index: u32) {
        let transfer = &mut self.inbound[index as usize];
        let (slot, id, len) = (transfer.slot, transfer.id, transfer.arrived);
        // The sender may have reused the id by the second time.
        if self.arriving.get(&(slot, id)) == Some(&index) {
            self.arriving.remove(&(slot, id));
        }
        let (answered, lingers) = match &transfer.to {
            Destination::Staging(_) => (wire::ON_DELIVERY, true),
            Destination::Recv { undelivered, .. } => {
                (wire::ON_DELIVERY | wire::ON_MATCH, !undelivered.is_empty())
            }
            _ => (wire::ON_DELIVERY | wire::ON_MATCH, false),
        };
        let answer = match transfer.to {
            Destination::Refused => wire::done(id, Some(ErrorKind::Access)),
            Destination::Region { .. } => wire::done(id, None),
            _ => wire::receipt(id),
        };
        if transfer.flags & answered != 0 {
            transfer.flags &= !(wire::ON_DELIVERY | wire::ON_MATCH);
            self.answer(slot, &answer, &[]);
        }
        if lingers {
            return;
        }
        match self.inbound.remove(index as usize).to {
            Destination::Recv { recv, label, .. } => {
                self.report_recv(&recv, self.entry(&recv, &label))
            }
            Destination::Region { place, data } => self.written(slot, place, len, data),
            _ => {}
        }
    }

    /// Keeps a whole message for a receive whose cursor the progress thread may not run.
    #[cold]
    pub fn defer_whole(&mut self, recv: Recv, label: Label, bytes: &[u8]) {
        let to = Destination::Recv { recv, label, undelivered: Vec::new() };
        let (slot, granted) = (label.slot, bytes.len());
        let transfer = Inbound { slot, id: 0, flags: 0, arrived: 0, granted, settled: true, to };
        let index = self.inbound.insert(transfer) as u32;
        self.absorb(index, bytes);
    }

    /// Runs the cursors that waited for the caller's thread.
    #[cold]
    pub fn deliver_deferred(&mut self) {
        while let Some(index) = self.deferred.pop() {
            let transfer = &mut self.inbound[index as usize];
            if let Destination::Recv { recv, undelivered, .. } = &mut transfer.to {
                let bytes = std::mem::take(undelivered);
                let offset = transfer.arrived.min(recv.buffer.len()) - bytes.len();
                // SAFETY: a pending receive's buffer is valid, and these are its latest bytes.
                unsafe { recv.buffer.write(offset, &bytes) };
            }
            let slot = transfer.slot;
            self.advance(index);
            if self.contacts[slot].peer.is_none() {
                self.release_if_unused(slot);
            }
        }
    }
}
