//! Clients and servers, which come and go and belong to no job.

use std::{fmt, sync::Arc};

use bytemuck::Pod;

use super::{
    Contact, Incoming, Select, Status, contacts::Contacts, growing::Growing, select::tagged,
    slices::source,
};
use crate::{
    Address, Buffer, Completion, Endpoint, Filter, Level, Payload, Result, Settings, Tag, Transfer,
    dispatch::{self, Open, Operation, Recv},
};

/// An endpoint for client and server programs. Whoever has its [`address`](Self::address) can send
/// to it, and can be answered.
///
/// ```
/// use tagwire::{Any, Port};
///
/// let server = Port::open()?;
/// let text = server.address().to_string();
///
/// let client = Port::open()?;
/// let service = client.contact(&text.parse()?)?;
/// let answer = std::thread::spawn(move || {
///     client.send(service, 1, &[20u32, 22])?;
///     client.recv::<u32>(service, 2)
/// });
///
/// let (request, numbers) = server.recv::<u32>(Any, 1)?;
/// server.send(request.source, 2, &[numbers.iter().sum::<u32>()])?;
/// assert_eq!(answer.join().unwrap()?.1, [42]);
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// Any thread may use a port, and clones are the same port.
#[derive(Clone)]
pub struct Port {
    dispatcher: Arc<Open>,
    contacts: Arc<Contacts>,
}

impl Port {
    /// A port with a new address, which holds the secret that admits others.
    pub fn open() -> Result<Self> {
        Self::open_with(Settings::from_env()?, None)
    }

    /// A port at `host:port`. Clients reach it at [`Address::server`] with the same arguments, even
    /// after it has restarted.
    pub fn serve(place: &str, secret: &[u8]) -> Result<Self> {
        Self::open_with(Settings::from_env()?, Some((place, secret)))
    }

    /// [`open`](Self::open), or with a place and secret [`serve`](Self::serve), with `settings` in
    /// place of the environment's.
    pub fn open_with(settings: Settings, server: Option<(&str, &[u8])>) -> Result<Self> {
        let mut builder = Endpoint::builder().settings(settings).auto_progress(true);
        if let Some((place, secret)) = server {
            builder = builder.serve(place, secret);
        }
        let dispatcher = Open::new(builder.build()?, false);
        Ok(Self { contacts: Arc::new(Contacts::new(&dispatcher)), dispatcher })
    }

    /// What others need to reach this port. It converts to and from text.
    pub fn address(&self) -> &Address {
        self.dispatcher.endpoint().address()
    }

    /// The contact for the port at `address`, which need not be up yet. It stays valid, whatever
    /// becomes of that port, until it is [forgotten](Self::forget).
    pub fn contact(&self, address: &Address) -> Result<Contact> {
        self.contacts.enter(address)
    }

    /// Ends every pending operation with `contact`, without its help, and forgets it: if it sends
    /// again, it is a new contact. Senders that have left are forgotten without this.
    pub fn forget(&self, contact: Contact) -> Result<()> {
        self.contacts.forget(contact)
    }

    /// Sends `data`, and returns once `data` can be reused.
    ///
    /// # Errors
    /// `PeerLost` if `to` cannot be reached or has been forgotten.
    pub fn send<T: Pod>(&self, to: Contact, tag: u64, data: &[T]) -> Result<()> {
        // SAFETY: `data` is borrowed until the send has ended.
        unsafe { self.dispatcher.run(self.sending(to, tag, source(data))) }
    }

    /// Receives a message of any length. The source and the tag may be [`Any`](super::Any).
    ///
    /// # Errors
    /// `PeerLost` if `from` is a contact that cannot be reached or has been forgotten; `Invalid` if
    /// the message is not a whole number of elements.
    pub fn recv<T: Pod + Send>(
        &self,
        from: impl Select<Contact>,
        tag: impl Select<u64>,
    ) -> Result<(Status<Contact>, Vec<T>)> {
        let received = Growing::recv(&self.dispatcher, |buffer| self.receiving(from, tag, buffer))?;
        Ok(with_status(&self.contacts, received))
    }

    /// [`send`](Self::send) as a future, which gives `data` back.
    pub fn send_async<B: Payload>(&self, to: Contact, tag: u64, data: B) -> Transfer<B> {
        let send = self.sending(to, tag, source(data.elements()));
        // SAFETY: a payload's elements stay in place.
        unsafe { Transfer::start(&self.dispatcher, Ok(send), data, |_, data| Ok(data)) }
    }

    /// [`recv`](Self::recv) as a future, which behaves as a [`Transfer`] does.
    pub fn recv_async<T: Pod + Send>(
        &self,
        from: impl Select<Contact>,
        tag: impl Select<u64>,
    ) -> Incoming<T, Contact> {
        let recv = |buffer| Ok(self.receiving(from, tag, buffer));
        let (incoming, contacts) =
            (Growing::recv_async(&self.dispatcher, recv), self.contacts.clone());
        Box::pin(async move { Ok(with_status(&contacts, incoming.await??)) })
    }

    fn sending(&self, to: Contact, tag: u64, buffer: Buffer) -> impl Operation {
        self.contacts.naming(Some(to), move |peer| dispatch::Send {
            peer: peer.expect("there is a contact"),
            group: 0,
            tag: Tag::bits(tag),
            buffer,
            data: None,
            level: Level::Inject,
        })
    }

    fn receiving(
        &self,
        from: impl Select<Contact>,
        tag: impl Select<u64>,
        buffer: Buffer,
    ) -> impl Operation {
        let filter = tagged(tag);
        self.contacts.naming(from.wanted(), move |source| Recv(Filter { source, ..filter }, buffer))
    }
}

fn with_status<T>(
    contacts: &Contacts,
    (completion, elements): (Completion, Vec<T>),
) -> (Status<Contact>, Vec<T>) {
    let source = contacts.sender(completion.source);
    (Status { source, tag: completion.tag.value(), count: elements.len() }, elements)
}

impl fmt::Debug for Port {
    // The address is left out, as it holds the secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port").finish_non_exhaustive()
    }
}
