//! An endpoint, with NCCL's listeners, connections and requests on it.

use std::{
    cell::UnsafeCell,
    collections::{HashMap, VecDeque},
};

use slab::Slab;
use tagwire::{
    Buffer, Completion, Endpoint, Error, ErrorKind, Filter, Level, Peer, RecvId, Result, Tag,
};

use crate::{
    connection::{Connection, Context, OtherEnd, Side},
    handle::{self, Handle},
};

struct Request {
    connection: usize,
    /// Its place among the connection's messages.
    number: u64,
    recv: Option<RecvId>,
    outcome: Option<Result<usize>>,
    /// The payload of a hello, which is the one request that NCCL does not know of.
    hello: Option<Box<Handle>>,
}

pub struct Network {
    /// First, so that it closes before the buffers below are freed.
    endpoint: Endpoint,
    /// Takes each hello: the caller's address and the listener's number.
    greeting: Box<UnsafeCell<Handle>>,
    /// The connections that each listener has yet to accept.
    listeners: HashMap<u32, VecDeque<usize>>,
    /// The hello under way to each handle.
    calls: HashMap<Handle, usize>,
    connections: Slab<Connection>,
    requests: Slab<Request>,
    serial: u64,
}

impl Network {
    pub fn open() -> Result<Self> {
        // NCCL's threads rest between collectives, while peers connect and close.
        let builder = Endpoint::builder().auto_progress(true);
        let network = Self {
            // SAFETY: the endpoint stays in here, and is used only through `&mut self`.
            endpoint: unsafe { builder.serialized() }.build()?,
            greeting: Box::new(UnsafeCell::new([0; _])),
            listeners: HashMap::new(),
            calls: HashMap::new(),
            connections: Slab::new(),
            requests: Slab::new(),
            serial: 0,
        };
        network.await_hello()?;
        Ok(network)
    }

    /// Whether NCCL has closed all that it opened.
    pub fn is_unused(&self) -> bool {
        self.listeners.is_empty() && self.connections.iter().all(|(_, end)| end.closed)
    }

    pub fn activity(&self) -> u32 {
        self.endpoint.activity()
    }

    pub fn listen(&mut self, listener: u32) -> Result<Handle> {
        let handle = handle::encode(self.endpoint.address(), listener)?;
        self.listeners.insert(listener, VecDeque::new());
        Ok(handle)
    }

    /// Returns the connection once the listener's process has been reached.
    pub fn connect(&mut self, to: &Handle) -> Result<Option<usize>> {
        let hello = match self.calls.remove(to) {
            Some(hello) => hello,
            None => self.say_hello(to)?,
        };
        let connection = self.requests[hello].connection;
        self.progress()?;
        match self.take_outcome(hello) {
            None => {
                self.calls.insert(*to, hello);
                Ok(None)
            }
            Some(Ok(_)) => Ok(Some(connection)),
            Some(Err(error)) => self.close(connection).and(Err(error)),
        }
    }

    fn say_hello(&mut self, to: &Handle) -> Result<usize> {
        let (address, listener) = handle::decode(to)?;
        let hello = Some(Box::new(handle::encode(self.endpoint.address(), listener)?));
        let peer = self.endpoint.insert(&address)?;
        self.serial += 1;
        let connection = self.add_connection(peer, Side::Sender, self.serial)?;
        let request = Request { connection, number: 0, recv: None, outcome: None, hello };
        let index = self.requests.insert(request);
        let payload = self.requests[index].hello.as_deref().map_or(&[][..], |hello| hello);
        let options = Context::Request(index).options().data(self.serial).level(Level::Transmit);
        // SAFETY: the request keeps the payload until the send has ended.
        let sent = unsafe { self.endpoint.send(peer, 0, Tag::UNTAGGED, payload.into(), options) };
        self.requests[index].outcome = sent.err().map(Err);
        Ok(index)
    }

    fn add_connection(&mut self, peer: Peer, side: Side, id: u64) -> Result<usize> {
        let index = self.connections.vacant_key();
        Ok(self.connections.insert(Connection::open(&self.endpoint, index, peer, side, id)?))
    }

    fn await_hello(&self) -> Result<()> {
        let buffer = Buffer::new(self.greeting.get().cast(), size_of::<Handle>());
        // SAFETY: the greeting outlives the endpoint, and is read only between receives.
        unsafe { self.endpoint.recv(Filter::new(Tag::UNTAGGED), buffer, Context::Hello.options()) }
            .map(drop)
    }

    fn hear_hello(&mut self, entry: &Completion) -> Result<()> {
        let greeting = handle::decode(self.greeting.get_mut());
        self.await_hello()?;
        // A caller that died in mid-hello is no concern of the connections that there are.
        let (None, Some(id), Ok((address, listener))) = (entry.error, entry.data, greeting) else {
            return Ok(());
        };
        let connection =
            self.add_connection(self.endpoint.insert(&address)?, Side::Receiver, id)?;
        match self.listeners.get_mut(&listener) {
            Some(waiting) => waiting.push_back(connection),
            None => self.close(connection)?,
        }
        Ok(())
    }

    pub fn accept(&mut self, listener: u32) -> Result<Option<usize>> {
        self.progress()?;
        Ok(self.listeners.get_mut(&listener).and_then(VecDeque::pop_front))
    }

    pub fn close_listener(&mut self, listener: u32) -> Result<()> {
        let waiting = self.listeners.remove(&listener).unwrap_or_default();
        waiting.into_iter().try_for_each(|connection| self.close(connection))
    }

    /// Starts the connection's next send or receive, and returns the request.
    ///
    /// # Safety
    /// The buffer is valid until the request is done or the connection closed.
    pub unsafe fn post(&mut self, connection: usize, buffer: Buffer) -> Result<usize> {
        let end = &mut self.connections[connection];
        let (number, options) =
            (end.posted, Context::Request(self.requests.vacant_key()).options());
        // SAFETY: the caller's promise; a connection closes only once `is_quiet`.
        let recv = unsafe { end.post(&self.endpoint, buffer, options) }?;
        Ok(self.requests.insert(Request { connection, number, recv, outcome: None, hello: None }))
    }

    /// Returns the message's length once the request is done, and then forgets the request.
    pub fn test(&mut self, index: usize) -> Result<Option<usize>> {
        let Request { connection, number, ref outcome, .. } = self.requests[index];
        match outcome {
            None => self.connections[connection].expect(number).map(|()| None),
            Some(_) => self.take_outcome(index).transpose(),
        }
    }

    fn take_outcome(&mut self, index: usize) -> Option<Result<usize>> {
        self.requests[index].outcome.as_ref()?;
        self.requests.remove(index).outcome
    }

    /// Cancels the connection's receives, and returns whether its buffers are all free.
    pub fn is_quiet(&mut self, connection: usize) -> Result<bool> {
        self.pending(connection).filter_map(|r| r.recv).for_each(|id| self.endpoint.cancel(id));
        self.progress()?;
        Ok(self.pending(connection).next().is_none())
    }

    fn pending(&self, connection: usize) -> impl Iterator<Item = &Request> {
        let all = self.requests.iter().map(|(_, request)| request);
        all.filter(move |request| request.connection == connection && request.outcome.is_none())
    }

    /// Frees the connection's buffers without the peer's help, failing every connection with it.
    pub fn abort(&mut self, connection: usize) -> Result<()> {
        self.endpoint.abort(self.connections[connection].peer)
    }

    /// Closes a connection that [is quiet](Self::is_quiet).
    pub fn close(&mut self, connection: usize) -> Result<()> {
        self.requests.retain(|_, request| request.connection != connection);
        self.connections[connection].say_goodbye(&self.endpoint)?;
        self.wind_down(connection)
    }

    fn wind_down(&mut self, index: usize) -> Result<()> {
        let connection = &mut self.connections[index];
        if connection.closed && connection.wind_down(&self.endpoint, index)? {
            self.connections.remove(index);
        }
        Ok(())
    }

    pub fn progress(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        self.endpoint.clone().poll(|entry| {
            if let Err(error) = self.complete(&entry) {
                outcome = Err(error);
            }
        });
        outcome
    }

    fn complete(&mut self, entry: &Completion) -> Result<()> {
        let arrived = matches!(entry.error, None | Some(ErrorKind::Truncated));
        match Context::of(entry.context) {
            Context::Request(index) => {
                let outcome = self.explain(entry).map(|()| entry.len);
                let request = &mut self.requests[index];
                request.outcome = Some(outcome);
                if arrived && request.hello.is_none() {
                    self.connections[request.connection].carried += 1;
                }
                Ok(())
            }
            Context::Watch(index) => {
                self.connections[index].other_end = match self.explain(entry) {
                    Ok(()) => OtherEnd::Closed(entry.data.unwrap_or(0)),
                    Err(error) => OtherEnd::Lost(error),
                };
                self.wind_down(index)
            }
            Context::Sink(index) => {
                let failure = self.explain(entry).err();
                let connection = &mut self.connections[index];
                connection.sink_ended(arrived);
                // An open end's loss is for its watch to report, which still names this index.
                match (failure.filter(|_| !arrived), &connection.other_end) {
                    (Some(_), OtherEnd::Open) => return Ok(()),
                    (Some(error), _) => connection.other_end = OtherEnd::Lost(error),
                    (None, _) => {}
                }
                self.wind_down(index)
            }
            Context::Hello => self.hear_hello(entry),
            Context::Goodbye => Ok(()),
        }
    }

    fn explain(&self, entry: &Completion) -> Result<()> {
        match entry.error {
            Some(ErrorKind::Truncated) => Err(Error::new(
                ErrorKind::Truncated,
                format!(
                    "{} bytes came for a receive of {}; check that all ranks pass the same sizes \
                     and have the same NCCL_* settings",
                    entry.len + entry.lost,
                    entry.len
                ),
            )),
            Some(ErrorKind::Cancelled) => Err(Error::new(
                ErrorKind::PeerLost,
                "the other rank was given up, when another communicator with it was aborted",
            )),
            _ => self.endpoint.explain(entry),
        }
    }
}
