//! `fi_av`.

use std::{
    ffi::{c_char, c_int},
    panic::catch_unwind,
};

use tagwire::Address;

use crate::{
    abi::{AvAttr, Context, array},
    errno::{Errno, Outcome, calls},
    fi,
    handle::{Handle, Out, absent, table},
    objects::{AddressVector, Ep},
    store::{store, store_text},
};

/// An address, as `fi_getname` gives it.
pub type Name = [u8; fi::NAME_MAX];

fn bound(eps: &mut slab::Slab<Ep>, vector: usize) -> impl Iterator<Item = &mut Ep> {
    eps.iter_mut().map(|(_, ep)| ep).filter(move |ep| ep.vector == Some(vector))
}

fn add(vector: &Handle, name: &Name, user_id: Option<u64>) -> Outcome<u64> {
    let (which, address) = (vector.index, Address::from_bytes(name)?);
    vector.domain().with(|all| all.vectors[which].add(bound(&mut all.eps, which), address, user_id))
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
        let vector = AddressVector::new(attr.flags & fi::AV_USER_ID != 0);
        let index = domain.domain().with(|all| all.vectors.insert(vector));
        let calls = table![
            insert, absent, absent, remove, lookup, describe, absent, absent, absent, set_user_id,
        ];
        Handle::new(fi::CLASS_AV, context, &[table![close, absent, absent, absent], calls])
            .within(domain.domain(), index)
            .deliver(out)
    }

    fn close(handle: *mut Handle) -> c_int {
        Handle::close_within(handle, |all, index| {
            Errno::BUSY.unless(bound(&mut all.eps, index).next().is_none())?;
            all.vectors.remove(index);
            Ok(())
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
            let added = add(vector, name, user_id);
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
        let (mut indices, which) = (array(indices, count).iter(), vector.index);
        vector.domain().with(|all| {
            indices.try_for_each(|&at| all.vectors[which].forget(bound(&mut all.eps, which), at))
        })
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
