//! Sends and receives that return at once: in a scope, or as futures.

use bytemuck::Pod;

use super::{
    Group, Select, Status,
    growing::Growing,
    slices::{destination, filled},
};
use crate::{
    Buffer, Completion, Failed, Flags, Payload, Request, Result, Scope, Transfer, dispatch::Recv,
};

impl Group {
    /// Runs `body`, which may start operations on borrowed buffers, and waits for all of them.
    /// The scope serves every group and window of the job.
    ///
    /// ```
    /// let world = tagwire::join()?;
    /// let (edge, mut halo) = ([1.0f32; 64], [0.0f32; 64]);
    /// let neighbour = (world.rank() + 1) % world.size();
    /// world.scope(|scope| {
    ///     world.start_recv(scope, tagwire::Any, 0, &mut halo)?;
    ///     world.start_send(scope, neighbour, 0, &edge)?;
    ///     // Compute on the interior here.
    ///     Ok(())
    /// })?;
    /// assert_eq!(halo, edge);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    ///
    /// # Errors
    /// The body's own, or else the first failure of an operation that was not waited for.
    ///
    /// If the body fails or panics, its receives are withdrawn. Its other operations get ten seconds
    /// to finish, after which their ranks are [aborted](Self::abort).
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        Scope::run(&self.dispatcher, body)
    }

    /// Starts a [`send`](Self::send) in `scope`.
    #[inline]
    pub fn start_send<'scope, T: Pod>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        to: usize,
        tag: u64,
        data: &'scope [T],
    ) -> Result<Request<'scope>> {
        let send = self.sending(to, tag, data)?;
        // SAFETY: `data` is borrowed for the scope.
        unsafe { scope.start(&self.dispatcher, send, Buffer::EMPTY, |_, _| Ok(())) }
    }

    /// Starts a [`recv`](Self::recv) in `scope`. Waiting for the request gives `buffer` back.
    ///
    /// ```
    /// let world = tagwire::join()?;
    /// let mut inbox = [0u8; 16];
    /// world.scope(|scope| {
    ///     let request = world.start_recv(scope, 0, 1, &mut inbox)?;
    ///     world.send(0, 1, b"ping")?;
    ///     let (status, inbox) = request.wait()?;
    ///     assert_eq!(&inbox[..status.count], b"ping");
    ///     Ok(())
    /// })?;
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[inline]
    pub fn start_recv<'scope, T: Pod>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        from: impl Select<usize>,
        tag: impl Select<u64>,
        buffer: &'scope mut [T],
    ) -> Result<Request<'scope, (Status, &'scope mut [T])>> {
        let buffer = destination(buffer);
        let recv = Recv(self.filter(from, tag)?, buffer);
        // SAFETY: `buffer` is borrowed for the scope, and handed back only once it is filled.
        unsafe {
            scope.start(&self.dispatcher, recv, buffer, |completion, buffer| {
                Ok((Status::of::<T>(completion)?, filled(buffer)))
            })
        }
    }

    /// [`send`](Self::send) as a future, which gives `data` back.
    #[inline(always)]
    pub fn send_async<B: Payload>(&self, to: usize, tag: u64, data: B) -> Transfer<B> {
        if self.try_send(to, tag, data.elements()) {
            return Transfer::ready(data);
        }
        self.post_send(to, tag, data)
    }

    #[cold]
    fn post_send<B: Payload>(&self, to: usize, tag: u64, data: B) -> Transfer<B> {
        let send = self.sending(to, tag, data.elements());
        // SAFETY: a payload's elements stay in place.
        unsafe { Transfer::start(&self.dispatcher, send, data, |_, data| Ok(data)) }
    }

    /// [`recv`](Self::recv) as a future, which gives `buffer` back at the length it had.
    #[inline(always)]
    pub fn recv_async<T: Pod + Send>(
        &self,
        from: impl Select<usize>,
        tag: impl Select<u64>,
        mut buffer: Vec<T>,
    ) -> Transfer<Vec<T>, (Status, Vec<T>)> {
        let (from, tag) = (from.wanted(), tag.wanted());
        match self.try_take(from, tag, &mut buffer, Flags::empty()) {
            Some(entry) => Transfer::ended(&entry, buffer, received),
            None => self.post_recv(from, tag, buffer),
        }
    }

    #[cold]
    fn post_recv<T: Pod + Send>(
        &self,
        from: Option<usize>,
        tag: Option<u64>,
        mut buffer: Vec<T>,
    ) -> Transfer<Vec<T>, (Status, Vec<T>)> {
        let recv = self.filter(from, tag).map(|filter| Recv(filter, destination(&mut buffer)));
        // SAFETY: a vector's elements stay in place.
        unsafe { Transfer::start(&self.dispatcher, recv, buffer, received) }
    }

    /// [`recv_vec`](Self::recv_vec) as a future, which behaves as a [`Transfer`] does.
    pub fn recv_vec_async<T: Pod + Send>(
        &self,
        from: impl Select<usize>,
        tag: impl Select<u64>,
    ) -> Incoming<T> {
        let recv = |buffer| self.filter(from, tag).map(|filter| Recv(filter, buffer));
        let incoming = Growing::recv_async(&self.dispatcher, recv);
        Box::pin(async {
            let (completion, elements) = incoming.await??;
            Ok((Status::of::<T>(&completion)?, elements))
        })
    }
}

#[inline(always)]
fn received<T>(entry: &Completion, buffer: Vec<T>) -> Result<(Status, Vec<T>), Failed<Vec<T>>> {
    match Status::of::<T>(entry) {
        Ok(status) => Ok((status, buffer)),
        Err(error) => Err(Failed { error, buffer }),
    }
}

/// A future for a message of any length, from a sender named by an `S`.
pub type Incoming<T, S = usize> =
    std::pin::Pin<Box<dyn Future<Output = Result<(Status<S>, Vec<T>)>> + Send>>;
