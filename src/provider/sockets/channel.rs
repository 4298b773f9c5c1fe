//! A socket during its handshake: whole messages out, whole messages in.

use std::{io, os::fd::AsRawFd};

use bytemuck::Pod;
use mio::{Interest, Registry, Token, unix::SourceFd};
use socket2::Socket;

use super::handshake::{Refusal, check_preamble};

/// For every send. Apple's sockets get `SO_NOSIGPIPE` when they are made instead.
pub(crate) const SEND_FLAGS: i32 =
    if cfg!(target_vendor = "apple") { 0 } else { libc::MSG_NOSIGNAL };

/// Why a handshake stopped.
#[derive(Debug)]
pub(super) enum Stop {
    Refused(Refusal),
    HungUp,
    /// What took the call says nothing, and is no endpoint.
    Stranger,
    Failed(io::Error),
}

impl From<Refusal> for Stop {
    fn from(why: Refusal) -> Self {
        Self::Refused(why)
    }
}

impl From<io::Error> for Stop {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Self::HungUp,
            _ => Self::Failed(cause),
        }
    }
}

pub(super) struct Channel {
    pub socket: Socket,
    arrived: Vec<u8>,
}

impl Channel {
    pub fn new(socket: Socket, registry: &Registry, token: Token) -> io::Result<Self> {
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, BOTH_WAYS)?;
        Ok(Self { socket, arrived: Vec::new() })
    }

    /// A new socket has room for the whole handshake, so a send fails only on a broken connection.
    /// The next read reports that, after any explanation that the other side left.
    pub fn send(&self, message: &impl Pod) {
        Self::send_on(&self.socket, message);
    }

    pub fn send_on(socket: &Socket, message: &impl Pod) {
        let bytes = bytemuck::bytes_of(message);
        if socket.send_with_flags(bytes, SEND_FLAGS).ok() != Some(bytes.len()) {
            let _ = socket.shutdown(std::net::Shutdown::Write);
        }
    }

    /// The next message once it is whole. Reads no byte beyond it.
    pub fn receive<T: Pod>(&mut self) -> Result<Option<T>, Stop> {
        use io::Read;
        let missing = size_of::<T>() - self.arrived.len();
        match (&self.socket).take(missing as u64).read_to_end(&mut self.arrived) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(cause) => Err(cause.into()),
            Ok(count) if count < missing => Err(Stop::HungUp),
            Ok(_) => Ok(Some(bytemuck::pod_read_unaligned(&std::mem::take(&mut self.arrived)))),
        }
    }

    /// The same for a message with a preamble, which is checked as soon as it shows.
    pub fn receive_checked<T: Pod>(&mut self) -> Result<Option<T>, Stop> {
        let outcome = self.receive::<T>();
        check_preamble(match &outcome {
            Ok(Some(message)) => bytemuck::bytes_of(message),
            _ => &self.arrived,
        })?;
        outcome
    }
}

pub(super) const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// Closes a registered socket, even if a forked child holds a copy of it.
pub(super) fn hang_up(socket: Socket, registry: &Registry) {
    // Either fails only if there is nothing left to undo.
    let _ = registry.deregister(&mut SourceFd(&socket.as_raw_fd()));
    let _ = socket.shutdown(std::net::Shutdown::Both);
}
