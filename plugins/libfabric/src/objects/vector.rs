//! An address vector. It is copied into the table of every endpoint that is bound to it.

use std::collections::{BTreeSet, HashMap};

use tagwire::Address;

use super::ep::Ep;
use crate::{
    errno::{Errno, Outcome},
    fi,
};

pub struct Row {
    pub address: Address,
    /// What completions call the peer.
    pub user_id: u64,
    /// An address that is inserted again keeps its index, and takes as many removals.
    insertions: usize,
}

#[derive(Default)]
pub struct AddressVector {
    rows: Vec<Option<Row>>,
    free: BTreeSet<usize>,
    by_id: HashMap<u64, usize>,
    /// Completions name a peer only once it has been given an id.
    has_user_ids: bool,
}

impl AddressVector {
    pub fn new(has_user_ids: bool) -> Self {
        Self { has_user_ids, ..Self::default() }
    }

    pub fn row(&mut self, index: u64) -> Outcome<&mut Row> {
        self.rows.get_mut(index as usize).and_then(Option::as_mut).ok_or(Errno::INVALID)
    }

    pub fn copy_to(&self, ep: &mut Ep) -> Outcome {
        let mut rows =
            self.rows.iter().enumerate().filter_map(|(at, row)| Some((at, row.as_ref()?)));
        rows.try_for_each(|(index, row)| ep.learn(index, &row.address, row.user_id))
    }

    /// Returns the index. `eps` are those that are bound to the vector.
    pub fn add<'a>(
        &mut self,
        mut eps: impl Iterator<Item = &'a mut Ep>,
        address: Address,
        user_id: Option<u64>,
    ) -> Outcome<u64> {
        if let Some(&index) = self.by_id.get(&address.id()) {
            self.row(index as u64)?.insertions += 1;
            return Ok(index as u64);
        }
        let index = self.free.first().copied().unwrap_or(self.rows.len());
        let user_id =
            user_id.unwrap_or(if self.has_user_ids { fi::ADDR_UNSPEC } else { index as u64 });
        eps.try_for_each(|ep| ep.learn(index, &address, user_id))?;
        if !self.free.remove(&index) {
            self.rows.push(None);
        }
        self.by_id.insert(address.id(), index);
        self.rows[index] = Some(Row { address, user_id, insertions: 1 });
        Ok(index as u64)
    }

    pub fn forget<'a>(&mut self, mut eps: impl Iterator<Item = &'a mut Ep>, index: u64) -> Outcome {
        let row = self.row(index)?;
        row.insertions -= 1;
        if let (0, id) = (row.insertions, row.address.id()) {
            self.by_id.remove(&id);
            self.rows[index as usize] = None;
            self.free.insert(index as usize);
            eps.try_for_each(|ep| ep.forget(index as usize))?;
        }
        Ok(())
    }
}
