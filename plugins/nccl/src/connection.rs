//! One end of a one-way connection: a FIFO of messages under one CCL payload id.
//!
//! Each end keeps a receive posted for the other's goodbye, which says how many messages it dealt
//! with. That receive also fails if the peer is lost, so no end waits for what cannot come.

use tagwire::{
    Buffer, Endpoint, Error, ErrorKind, Filter, Flags, Level, Options, Peer, Received, RecvId,
    Result, Tag,
};

/// The peer group of the messages themselves. Each [`Side`] has another, for its goodbye.
const DATA: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Sender = 1,
    Receiver = 2,
}

/// What a completion's context says: what it ends, in the low byte, and an index above that.
#[derive(Clone, Copy)]
pub enum Context {
    /// A request of NCCL's.
    Request(usize),
    /// A connection's wait for the other end's goodbye.
    Watch(usize),
    /// A closed connection's receive that throws a late message away.
    Sink(usize),
    /// The endpoint's wait for a new connection.
    Hello,
    /// A goodbye that could not be sent. Its addressee is past caring.
    Goodbye,
}

impl Context {
    pub fn options(self) -> Options {
        let (kind, index) = match self {
            Self::Request(index) => (0, index),
            Self::Watch(index) => (1, index),
            Self::Sink(index) => (2, index),
            Self::Hello => (3, 0),
            Self::Goodbye => (4, 0),
        };
        Options::new((index as u64) << 8 | kind)
    }

    pub fn of(context: u64) -> Self {
        let index = (context >> 8) as usize;
        match context as u8 {
            0 => Self::Request(index),
            1 => Self::Watch(index),
            2 => Self::Sink(index),
            3 => Self::Hello,
            _ => Self::Goodbye,
        }
    }
}

pub enum OtherEnd {
    Open,
    /// It closed after this many messages.
    Closed(u64),
    Lost(Error),
}

pub struct Connection {
    pub peer: Peer,
    side: Side,
    /// Chosen by the sender, which never uses it again.
    tag: Tag,
    pub other_end: OtherEnd,
    /// Messages posted, and of those the ones that got through.
    pub posted: u64,
    pub carried: u64,
    /// NCCL is done with it, and it lingers until the other end is too.
    pub closed: bool,
    sink: Option<RecvId>,
}

impl Connection {
    pub fn open(
        endpoint: &Endpoint,
        index: usize,
        peer: Peer,
        side: Side,
        id: u64,
    ) -> Result<Self> {
        let other = if side == Side::Sender { Side::Receiver } else { Side::Sender };
        let tag = Tag::ccl(id);
        let goodbye = Filter::new(tag).from(peer).group(other as u32);
        // SAFETY: there is no buffer.
        unsafe { endpoint.recv(goodbye, Buffer::EMPTY, Context::Watch(index).options()) }?;
        let other_end = OtherEnd::Open;
        Ok(Self { peer, side, tag, other_end, posted: 0, carried: 0, closed: false, sink: None })
    }

    fn filter(&self) -> Filter {
        Filter::new(self.tag).from(self.peer).group(DATA)
    }

    /// Whether a lost sender left a message. With none, the peek may fail for that loss too.
    fn has_leftovers(&self, endpoint: &Endpoint) -> bool {
        matches!(endpoint.peek(self.filter()), Ok(Some(_)))
    }

    /// Fails if the other end closed without dealing with the message of this number.
    pub fn expect(&self, number: u64) -> Result<()> {
        match self.other_end {
            OtherEnd::Closed(count) if number >= count => {
                Err(Error::new(ErrorKind::PeerLost, "the other rank closed the connection"))
            }
            _ => Ok(()),
        }
    }

    /// Sends or receives the next message.
    ///
    /// # Safety
    /// The buffer is valid until the operation ends.
    pub unsafe fn post(
        &mut self,
        endpoint: &Endpoint,
        buffer: Buffer,
        options: Options,
    ) -> Result<Option<RecvId>> {
        self.expect(self.posted)?;
        if let OtherEnd::Lost(error) = &self.other_end {
            // What a sender left behind is still good.
            if self.side == Side::Sender || !self.has_leftovers(endpoint) {
                return Err(error.clone());
            }
        }
        // SAFETY: the caller's promise.
        let id = unsafe {
            match self.side {
                Side::Receiver => recv_id(endpoint.recv(self.filter(), buffer, options)?),
                Side::Sender => {
                    // Programs exit without closing, so "done" has to mean "has arrived".
                    let options = options.level(Level::Transmit);
                    endpoint.send(self.peer, DATA, self.tag, buffer, options).map(|_| None)?
                }
            }
        };
        self.posted += 1;
        Ok(id)
    }

    pub fn say_goodbye(&mut self, endpoint: &Endpoint) -> Result<()> {
        self.closed = true;
        if matches!(self.other_end, OtherEnd::Lost(_)) {
            return Ok(());
        }
        let options = Context::Goodbye.options().data(self.carried).flags(Flags::QUIET);
        // SAFETY: there is no buffer.
        unsafe { endpoint.send(self.peer, self.side as u32, self.tag, Buffer::EMPTY, options) }
            .map(drop)
    }

    pub fn sink_ended(&mut self, took_a_message: bool) {
        self.sink = None;
        self.carried += u64::from(took_a_message);
    }

    /// Throws away what comes for a closed connection. Returns whether it can be forgotten.
    pub fn wind_down(&mut self, endpoint: &Endpoint, index: usize) -> Result<bool> {
        let awaits_more = match self.other_end {
            OtherEnd::Open if self.side == Side::Sender => return Ok(false),
            OtherEnd::Open => true,
            _ if self.side == Side::Sender => return Ok(true),
            OtherEnd::Closed(count) => self.carried < count,
            OtherEnd::Lost(_) => self.has_leftovers(endpoint),
        };
        match self.sink {
            Some(sink) if !awaits_more => endpoint.cancel(sink),
            None if awaits_more => {
                let options = Context::Sink(index).options();
                // SAFETY: there is no buffer.
                self.sink =
                    recv_id(unsafe { endpoint.recv(self.filter(), Buffer::EMPTY, options) }?);
            }
            _ => {}
        }
        Ok(self.sink.is_none())
    }
}

fn recv_id(received: Received) -> Option<RecvId> {
    match received {
        Received::Pending(id) => Some(id),
        Received::Done(_) => None,
    }
}
