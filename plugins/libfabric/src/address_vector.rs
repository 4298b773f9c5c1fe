//! Address vectors. Each is copied into the table of every endpoint that is bound to it.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{c_char, c_int},
    panic::catch_unwind,
};

use tagwire::Address;

use crate::{
    abi::{AvAttr, Context, array},
    domain::Objects,
    endpoint::Ep,
    errno::{Errno, Outcome, calls},
    fi,
    handle::{Handle, Out, absent, table},
};

/// An address, as `fi_getname` gives it.
pub type Name = [u8; fi::NAME_MAX];

struct Row {
    address: Address,
    /// What completions call the peer.
    user_id: u64,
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
    fn row(&mut self, index: u64) -> Outcome<&mut Row> {
        self.rows.get_mut(index as usize).and_then(Option::as_mut).ok_or(Errno::INVALID)
    }

    pub fn copy_to(&self, ep: &mut Ep) -> Outcome {
        let mut rows =
            self.rows.iter().enumerate().filter_map(|(at, row)| Some((at, row.as_ref()?)));
        rows.try_for_each(|(index, row)| ep.learn(index, &row.address, row.user_id))
    }
}

fn bound(eps: &mut slab::Slab<Ep>, vector: usize) -> impl Iterator<Item = &mut Ep> {
    eps.iter_mut().map(|(_, ep)| ep).filter(move |ep| ep.vector == Some(vector))
}

fn add(all: &mut Objects, which: usize, name: &Name, user_id: Option<u64>) -> Outcome<u64> {
    let (vector, address) = (&mut all.vectors[which], Address::from_bytes(name)?);
    if let Some(&index) = vector.by_id.get(&address.id()) {
        vector.row(index as u64)?.insertions += 1;
        return Ok(index as u64);
    }
    let index = vector.free.first().copied().unwrap_or(vector.rows.len());
    let user_id =
        user_id.unwrap_or(if vector.has_user_ids { fi::ADDR_UNSPEC } else { index as u64 });
    bound(&mut all.eps, which).try_for_each(|ep| ep.learn(index, &address, user_id))?;
    if !vector.free.remove(&index) {
        vector.rows.push(None);
    }
    vector.by_id.insert(address.id(), index);
    vector.rows[index] = Some(Row { address, user_id, insertions: 1 });
    Ok(index as u64)
}

fn forget(all: &mut Objects, which: usize, index: u64) -> Outcome {
    let vector = &mut all.vectors[which];
    let row = vector.row(index)?;
    row.insertions -= 1;
    if let (0, id) = (row.insertions, row.address.id()) {
        vector.by_id.remove(&id);
        vector.rows[index as usize] = None;
        vector.free.insert(index as usize);
        bound(&mut all.eps, which).try_for_each(|ep| ep.forget(index as usize))?;
    }
    Ok(())
}

/// Stores as much of `bytes` as there is room for, and their full length. Returns whether all fit.
///
/// # Safety
/// `to` has `len` bytes.
pub unsafe fn store(bytes: &[u8], to: *mut u8, len: &mut usize) -> bool {
    let room = std::mem::replace(len, bytes.len());
    if !to.is_null() {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), room.min(bytes.len())) };
    }
    room >= bytes.len()
}

/// As [`store`], for a C string that always ends in its NUL.
///
/// # Safety
/// `to` has `len` bytes.
pub unsafe fn store_text(text: &str, to: *mut u8, len: &mut usize) {
    let room = *len;
    // SAFETY: the caller's promise.
    unsafe {
        if !store(&[text.as_bytes(), &[0]].concat(), to, len) && room > 0 && !to.is_null() {
            to.add(room - 1).write(0);
        }
    }
}

unsafe extern "C" fn describe(
    _: &Handle,
    name: &Name,
    to: *mut u8,
    len: &mut usize,
) -> *const c_char {
    let text = catch_unwind(|| Address::from_bytes(name).map(|address| address.to_string()));
    // SAFETY: the program says how much room there is.
    unsafe { store_text(&text.ok().and_then(Result::ok).unwrap_or_default(), to, len) };
    to.cast()
}

calls! {
    pub fn open(domain: &Handle, attr: &mut AvAttr, out: Out, context: Context) -> c_int {
        Errno::NOT_IMPLEMENTED.unless(attr.name.is_null())?;
        Errno::BAD_FLAGS.unless(attr.flags & !(fi::SYMMETRIC | fi::AV_USER_ID) == 0)?;
        if attr.kind == 0 {
            attr.kind = fi::AV_TABLE;
        }
        let has_user_ids = attr.flags & fi::AV_USER_ID != 0;
        let vector = AddressVector { has_user_ids, ..AddressVector::default() };
        let index = domain.domain().with(|all| all.vectors.insert(vector));
        let calls = table![
            insert, absent, absent, remove, lookup, describe, absent, absent, absent, set_user_id,
        ];
        Handle::new(fi::CLASS_AV, context, &[table![close, absent, absent, absent], calls])
            .within(domain.domain(), index)
            .deliver(out)
    }

    fn close(handle: *mut Handle) -> c_int {
        Handle::close(handle, |handle| {
            handle.domain().with(|all| {
                Errno::BUSY.unless(bound(&mut all.eps, handle.index).next().is_none())?;
                all.vectors.remove(handle.index);
                Ok(())
            })
        })
    }

    fn insert(
        vector: &Handle, names: *const Name, count: usize, indices: *mut u64, flags: u64,
        errors: *mut c_int
    ) -> c_int {
        Errno::BAD_FLAGS.unless(flags & !(fi::MORE | fi::SYNC_ERR | fi::AV_USER_ID) == 0)?;
        let mut inserted = 0usize;
        for (at, name) in array(names, count).iter().enumerate() {
            let slot = (!indices.is_null()).then(|| indices.add(at));
            let user_id = slot.filter(|_| flags & fi::AV_USER_ID != 0).map(|slot| slot.read());
            let added = vector.domain().with(|all| add(all, vector.index, name, user_id));
            if let Some(slot) = slot {
                slot.write(added.unwrap_or(fi::ADDR_UNSPEC));
            }
            if flags & fi::SYNC_ERR != 0 {
                errors.add(at).write(added.err().map_or(0, |errno| errno.0));
            }
            inserted += usize::from(added.is_ok());
        }
        Ok(inserted)
    }

    fn remove(vector: &Handle, indices: *const u64, count: usize, flags: u64) -> c_int {
        Errno::BAD_FLAGS.unless(flags == 0)?;
        let mut indices = array(indices, count).iter();
        vector.domain().with(|all| indices.try_for_each(|&index| forget(all, vector.index, index)))
    }

    fn lookup(vector: &Handle, index: u64, to: *mut u8, len: &mut usize) -> c_int {
        let name: Name = vector.domain().with(|all| {
            Outcome::Ok(all.vectors[vector.index].row(index)?.address.to_field()?)
        })?;
        store(&name, to, len);
        Ok(())
    }

    fn set_user_id(vector: &Handle, index: u64, user_id: u64, flags: u64) -> c_int {
        Errno::BAD_FLAGS.unless(flags == 0)?;
        vector.domain().with(|all| {
            let row = all.vectors[vector.index].row(index)?;
            row.user_id = user_id;
            bound(&mut all.eps, vector.index)
                .try_for_each(|ep| ep.learn(index as usize, &row.address, user_id))
        })
    }
}
