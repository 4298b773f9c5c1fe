//! A receive buffer that grows to fit its message.
//!
//! Unlike probing first, this is one ordinary receive: it keeps its place in the matching order,
//! no other thread can take its message, and it fails if its source dies.

use std::{ptr::NonNull, sync::Arc};

use bytemuck::Pod;

use super::slices::{count, element_size};
use crate::copy::copy_slice;
use crate::{
    Buffer, Completion, Cursor, Error, ErrorKind, Result, Transfer,
    dispatch::{Dispatcher, Open, Operation},
};

/// Owns its contents through a pointer, so that it can move while the receive points to them.
pub(super) struct Growing<T>(NonNull<Contents<T>>);

/// None once memory has run out.
struct Contents<T>(Option<Vec<T>>);

// SAFETY: it is a box of a `Vec<T>` in all but name.
unsafe impl<T: Send> Send for Growing<T> {}

impl<T: Pod + Send> Growing<T> {
    /// `recv` makes the receive for a buffer.
    pub fn recv<O: Operation>(
        dispatcher: &Dispatcher,
        recv: impl FnOnce(Buffer) -> O,
    ) -> Result<(Completion, Vec<T>)> {
        let (this, buffer) = Self::new();
        // SAFETY: `this` lives until the receive has ended.
        let completion =
            unsafe { dispatcher.run_then(recv(buffer), |completion| Ok(*completion)) }?;
        this.finish(completion)
    }

    pub fn recv_async<O: Operation>(
        dispatcher: &Arc<Open>,
        recv: impl FnOnce(Buffer) -> Result<O>,
    ) -> Transfer<Self, Result<(Completion, Vec<T>)>> {
        let (this, buffer) = Self::new();
        // SAFETY: `this` keeps the buffer valid wherever it moves.
        unsafe { Transfer::start(dispatcher, recv(buffer), this, |c, this| Ok(this.finish(*c))) }
    }

    fn new() -> (Self, Buffer) {
        let contents: NonNull<Contents<T>> = Box::leak(Box::new(Contents(Some(Vec::new())))).into();
        (Self(contents), Buffer::cursor(contents, isize::MAX as usize))
    }

    fn finish(mut self, completion: Completion) -> Result<(Completion, Vec<T>)> {
        let len = completion.len;
        count::<T>(len)?;
        // SAFETY: the receive has ended, so nothing else points here.
        let elements = unsafe { self.0.as_mut() }.0.take().ok_or_else(|| {
            Error::new(ErrorKind::TooLarge, format!("no memory for a message of {len} bytes"))
        })?;
        Ok((completion, elements))
    }
}

impl<T> Drop for Growing<T> {
    fn drop(&mut self) {
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<T: Pod + Send> Cursor for Contents<T> {
    fn pack(&mut self, _: usize, _: &mut [u8]) {}

    fn unpack(&mut self, offset: usize, piece: &[u8]) {
        let Some(elements) = &mut self.0 else { return };
        let end = offset + piece.len();
        let missing = end.div_ceil(element_size::<T>()).saturating_sub(elements.len());
        if elements.try_reserve(missing).is_err() {
            self.0 = None;
            return;
        }
        elements.resize(elements.len() + missing, T::zeroed());
        copy_slice(piece, &mut bytemuck::cast_slice_mut(elements)[offset..end]);
    }

    fn runs_on_any_thread(&self) -> bool {
        true
    }
}
