//! Blocking sends and receives.

use bytemuck::Pod;

use super::{
    Group, Select,
    growing::Growing,
    select::tagged,
    slices::{count, destination, source},
};
use crate::{
    Completion, Filter, Flags, Level, Options, Result, Tag,
    dispatch::{Awaited, Recv, Send},
};

/// What a receive or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status<S = usize> {
    /// The sender: its rank in the group, or for a [`Port`](super::Port) its contact.
    pub source: S,
    /// The message's tag.
    pub tag: u64,
    /// How many elements the message holds.
    pub count: usize,
}

impl Status {
    #[inline(always)]
    fn new<T>(tag: Tag, len: usize, data: Option<u64>) -> Result<Self> {
        let source = data.unwrap_or_default() as usize;
        Ok(Self { source, tag: tag.value(), count: count::<T>(len)? })
    }

    #[inline(always)]
    pub(super) fn of<T>(completion: &Completion) -> Result<Self> {
        Self::new::<T>(completion.tag, completion.len, completion.data)
    }
}

impl Group {
    /// Sends `data` to rank `to`, and returns once `data` can be reused.
    ///
    /// A large message may wait for its receive, so two ranks that send to each other first should
    /// use [`sendrecv`](Self::sendrecv) or a [`scope`](Self::scope).
    ///
    /// ```
    /// let world = tagwire::join()?;
    /// world.send(0, 7, &[1.5f64, 2.5])?;
    /// let mut inbox = [0.0f64; 8];
    /// let status = world.recv(0, 7, &mut inbox)?;
    /// assert_eq!(inbox[..status.count], [1.5, 2.5]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn send<T: Pod>(&self, to: usize, tag: u64, data: &[T]) -> Result<()> {
        if self.try_send(to, tag, data) { Ok(()) } else { self.send_and_wait(to, tag, data) }
    }

    #[cold]
    fn send_and_wait<T: Pod>(&self, to: usize, tag: u64, data: &[T]) -> Result<()> {
        // SAFETY: `data` is borrowed until the send has ended.
        unsafe { self.dispatcher.run(self.sending(to, tag, data)?) }
    }

    /// Like [`send`](Self::send), but returns only once a receive has taken the message.
    pub fn send_synchronous<T: Pod>(&self, to: usize, tag: u64, data: &[T]) -> Result<()> {
        let send = Send { level: Level::Match, ..self.sending(to, tag, data)? };
        // SAFETY: `data` is borrowed until the send has ended.
        unsafe { self.dispatcher.run(send) }
    }

    /// Receives a message into the start of `buffer`. The source and the tag may be
    /// [`Any`](super::Any).
    ///
    /// # Errors
    /// `Truncated` if the message is longer than `buffer`, which then holds its start; `Invalid` if
    /// it is not a whole number of elements. Either way the message is consumed.
    #[inline(always)]
    pub fn recv<T: Pod>(
        &self,
        from: impl Select<usize>,
        tag: impl Select<u64>,
        buffer: &mut [T],
    ) -> Result<Status> {
        let (from, tag) = (from.wanted(), tag.wanted());
        match self.try_take(from, tag, buffer, Flags::AWAITED) {
            Some(entry) => Status::of::<T>(&entry),
            None => self.recv_and_wait(from, tag, buffer),
        }
    }

    #[cold]
    fn recv_and_wait<T: Pod>(
        &self,
        from: Option<usize>,
        tag: Option<u64>,
        buffer: &mut [T],
    ) -> Result<Status> {
        let recv = Awaited(Recv(self.filter(from, tag)?, destination(buffer)));
        // SAFETY: `buffer` is borrowed until the receive has ended.
        unsafe { self.dispatcher.run_then(recv, Status::of::<T>) }
    }

    /// Receives a message of any length. For large ones, [`recv`](Self::recv) is faster.
    ///
    /// ```
    /// use tagwire::Any;
    ///
    /// let world = tagwire::join()?;
    /// world.send(0, 3, b"hello")?;
    /// let (status, text) = world.recv_vec::<u8>(Any, Any)?;
    /// assert_eq!((status.source, status.tag, &text[..]), (0, 3, &b"hello"[..]));
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn recv_vec<T: Pod + std::marker::Send>(
        &self,
        from: impl Select<usize>,
        tag: impl Select<u64>,
    ) -> Result<(Status, Vec<T>)> {
        let filter = self.filter(from, tag)?;
        let (completion, elements) =
            Growing::recv(&self.dispatcher, |buffer| Recv(filter, buffer))?;
        Ok((Status::of::<T>(&completion)?, elements))
    }

    /// Sends and receives at once, so that ranks which do so in a ring cannot block each other.
    pub fn sendrecv<S: Pod, R: Pod>(
        &self,
        to: usize,
        send_tag: u64,
        data: &[S],
        from: impl Select<usize>,
        recv_tag: impl Select<u64>,
        buffer: &mut [R],
    ) -> Result<Status> {
        // A wrong `to` must not cost the caller a message.
        self.member(to)?;
        self.scope(|scope| {
            let incoming = self.start_recv(scope, from, recv_tag, buffer)?;
            self.send(to, send_tag, data)?;
            Ok(incoming.wait()?.0)
        })
    }

    /// Describes the message that a receive would take now, if there is one, and leaves it there.
    /// Its length is counted in `T`s.
    pub fn try_probe<T: Pod>(
        &self,
        from: impl Select<usize>,
        tag: impl Select<u64>,
    ) -> Result<Option<Status>> {
        self.dispatcher.poll();
        self.peek::<T>(self.filter(from, tag)?)
    }

    /// Like [`try_probe`](Self::try_probe), but waits for the message.
    ///
    /// ```
    /// let world = tagwire::join()?;
    /// world.send(0, 3, &[7u16; 5])?;
    /// assert_eq!(world.probe::<u16>(0, tagwire::Any)?.count, 5);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn probe<T: Pod>(&self, from: impl Select<usize>, tag: impl Select<u64>) -> Result<Status> {
        let filter = self.filter(from, tag)?;
        let mut found = Ok(None);
        self.dispatcher.wait_until(None, || {
            found = self.peek::<T>(filter);
            found != Ok(None)
        });
        Ok(found?.expect("the wait has no time limit"))
    }

    fn peek<T>(&self, filter: Filter) -> Result<Option<Status>> {
        let found = self.dispatcher.endpoint().peek(filter)?;
        found.map(|message| Status::new::<T>(message.tag, message.len, message.data)).transpose()
    }

    /// Whether the message has gone the quickest way, for which nothing needs to be set up.
    #[inline(always)]
    pub(super) fn try_send<T: Pod>(&self, to: usize, tag: u64, data: &[T]) -> bool {
        if to >= self.members.len() {
            return false;
        }
        let Ok(Send { peer, group, tag, buffer, data, .. }) = self.sending(to, tag, data) else {
            return false;
        };
        // SAFETY: the buffer is borrowed for the call.
        unsafe { self.endpoint.try_send(peer, group, tag, buffer, data) }
    }

    /// The same for a receive.
    #[inline(always)]
    pub(super) fn try_take<T: Pod>(
        &self,
        from: Option<usize>,
        tag: Option<u64>,
        buffer: &mut [T],
        flags: Flags,
    ) -> Option<Completion> {
        self.members.get(from?)?;
        let (filter, options) =
            (self.filter(from, tag).ok()?, Options::new(0).flags(Flags::IMMEDIATE | flags));
        // SAFETY: the buffer is borrowed for the call.
        unsafe { self.endpoint.try_take(filter, destination(buffer), options) }
    }

    /// The sender's rank travels as completion data, so that receivers need no table to find it.
    #[inline(always)]
    pub(super) fn sending<T: Pod>(&self, to: usize, tag: u64, data: &[T]) -> Result<Send> {
        let member = self.member(to)?;
        Ok(Send {
            peer: member.peer,
            group: member.id,
            tag: Tag::bits(tag),
            buffer: source(data),
            data: Some(self.rank as u64),
            level: Level::Inject,
        })
    }

    #[inline(always)]
    pub(super) fn filter(&self, from: impl Select<usize>, tag: impl Select<u64>) -> Result<Filter> {
        let filter = tagged(tag).group(self.id);
        Ok(match from.wanted() {
            Some(rank) => filter.from(self.member(rank)?.peer),
            None => filter,
        })
    }
}
