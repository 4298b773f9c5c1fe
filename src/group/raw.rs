//! Futures on memory that something other than a vector owns, such as another language's array.

use super::{Group, Select, Status};
use crate::{
    Buffer, Failed, Segment, Transfer,
    dispatch::{Recv, Send as Sending},
};

impl Group {
    /// [`send_async`](Self::send_async) of the bytes in `data`, which gives `owner` back.
    ///
    /// # Safety
    /// `data` stays valid on any thread, and unchanged, while the future holds `owner`.
    pub unsafe fn send_raw<B: Send>(
        &self,
        to: usize,
        tag: u64,
        data: Segment,
        owner: B,
    ) -> Transfer<B> {
        let buffer = Buffer::new(data.start, data.len);
        let send = self.sending::<u8>(to, tag, &[]).map(|send| Sending { buffer, ..send });
        // SAFETY: the caller's promise.
        unsafe { Transfer::start(&self.dispatcher, send, owner, |_, owner| Ok(owner)) }
    }

    /// [`recv_async`](Self::recv_async) into `buffer`, which gives `owner` back. The status counts
    /// bytes.
    ///
    /// ```
    /// # smol::block_on(async {
    /// use tagwire::Segment;
    ///
    /// let world = tagwire::join()?;
    /// let (mut text, mut inbox) = (String::from("ping"), String::from("...."));
    /// let bytes = |text: &mut String| Segment { start: text.as_mut_ptr(), len: text.len() };
    /// // SAFETY: a string's bytes stay in place when it moves.
    /// let (incoming, outgoing) = unsafe {
    ///     (world.recv_raw(0, 7, bytes(&mut inbox), inbox), world.send_raw(0, 7, bytes(&mut text), text))
    /// };
    /// assert_eq!(outgoing.await?, incoming.await?.1);
    /// # Ok::<(), tagwire::Error>(()) }).unwrap()
    /// ```
    ///
    /// # Safety
    /// `buffer` stays valid on any thread, and otherwise unused, while the future holds `owner`.
    pub unsafe fn recv_raw<B: Send>(
        &self,
        from: impl Select<usize>,
        tag: impl Select<u64>,
        buffer: Segment,
        owner: B,
    ) -> Transfer<B, (Status, B)> {
        let buffer = Buffer::new(buffer.start, buffer.len);
        let recv = self.filter(from, tag).map(|filter| Recv(filter, buffer));
        let finish = |completion: &_, owner| match Status::of::<u8>(completion) {
            Ok(status) => Ok((status, owner)),
            Err(error) => Err(Failed { error, buffer: owner }),
        };
        // SAFETY: the caller's promise.
        unsafe { Transfer::start(&self.dispatcher, recv, owner, finish) }
    }
}
