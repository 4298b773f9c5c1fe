//! The records of buffers that are lent and borrowed for RDMA.

use hashbrown::HashMap;
use slab::Slab;

use super::wire;
use crate::{
    frame::Header,
    provider::{
        Link,
        contract::{Registration, Remote, Slot},
    },
};

/// Bytes of the lender's operation `id`.
#[derive(Clone, Copy)]
pub struct Range {
    pub slot: Slot,
    pub id: u32,
    pub offset: usize,
    pub len: usize,
}

impl Range {
    pub fn of(slot: Slot, header: &Header) -> Self {
        Self { slot, id: header.id, offset: header.first as usize, len: header.second as usize }
    }

    pub fn header(&self, kind: u8) -> Header {
        wire::header(kind, self.id, self.offset as u64, self.len as u64)
    }
}

pub struct Loan {
    pub range: Range,
    /// Where the operation stops pushing.
    pub granted: usize,
    pub registration: Option<Registration>,
}

/// The borrower's record of the transfer.
#[derive(Clone, Copy)]
pub enum Record {
    Inbound(u32),
    Reply(u32),
}

pub struct Borrowing {
    pub range: Range,
    pub record: Record,
    /// The link, while its device is at work.
    pub moving: Option<(Link, Registration)>,
}

/// What needs a provider, and so waits until none is being polled.
pub enum Chore {
    Lend(Range),
    Move(usize, Option<Remote>),
}

#[derive(Default)]
pub struct Rdma {
    /// By operation.
    pub loans: HashMap<u32, Loan>,
    pub borrowings: Slab<Borrowing>,
    /// The borrowings of gets that await their loan, by lender and operation.
    pub asked: HashMap<(Slot, u32), usize>,
    pub chores: Vec<(Slot, Chore)>,
}

impl Rdma {
    #[inline]
    pub fn has_chores(&self) -> bool {
        !self.chores.is_empty()
    }

    #[inline]
    pub fn is_borrowing(&self) -> bool {
        !self.borrowings.is_empty()
    }
}
