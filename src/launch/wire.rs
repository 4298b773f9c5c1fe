//! A blocking connection to a launcher, on which nothing outlasts the deadline.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    os::fd::{BorrowedFd, RawFd},
    thread,
    time::{Duration, Instant},
};

use socket2::Socket;

use crate::error::{Error, ErrorKind, Result};

/// The most that one rank may publish, and so the bound on what is read from strangers.
pub(super) const MAX_VALUE: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline {
    start: Instant,
    allowed: Duration,
}

impl Deadline {
    pub fn after(allowed: Duration) -> Self {
        // Sockets and poll refuse enormous timeouts.
        Self { start: Instant::now(), allowed: allowed.min(Duration::from_secs(20 * 86_400)) }
    }

    /// The time left, which is never zero.
    pub fn left(self) -> Option<Duration> {
        self.allowed.checked_sub(self.start.elapsed()).filter(|left| left.as_millis() > 0)
    }

    /// The error for when it has passed; `what` is what happened by then.
    pub fn missed(self, what: &str) -> Error {
        let message = format!(
            "{what} within {:?}: check that every rank starts and joins, or raise \
             TAGWIRE_JOIN_TIMEOUT",
            self.allowed
        );
        Error::new(ErrorKind::TimedOut, message)
    }

    pub fn missed_by_some(self) -> Error {
        self.missed("not every rank joined")
    }
}

/// A socket on which no call outlasts the deadline, however slowly the bytes come.
struct Limited {
    socket: Socket,
    deadline: Deadline,
}

impl Read for Limited {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(Some(self.deadline.left().ok_or(io::ErrorKind::TimedOut)?))?;
        self.socket.read(bytes)
    }
}

impl Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket
            .set_write_timeout(Some(self.deadline.left().ok_or(io::ErrorKind::TimedOut)?))?;
        // Only a Rust `main` ignores SIGPIPE.
        self.socket.send_with_flags(bytes, libc::MSG_NOSIGNAL)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Wire {
    reader: BufReader<Limited>,
    /// Who is at the other end, for errors.
    other: String,
}

impl Wire {
    pub fn new(socket: Socket, other: String, deadline: Deadline) -> Self {
        Self { reader: BufReader::new(Limited { socket, deadline }), other }
    }

    /// The socket that the launcher left open as `fd`, with its inode number.
    pub fn inherit(fd: RawFd, launcher: &str, deadline: Deadline) -> Result<(Self, u64)> {
        if fd < 0 {
            return Err(not_inherited(fd, launcher));
        }
        // SAFETY: the launcher hands this descriptor over by number. It is only duplicated, never
        // closed, and the duplicate is used only if it is a socket.
        let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
        let owned = borrowed.try_clone_to_owned().map_err(|_| not_inherited(fd, launcher))?;
        let socket = Socket::from(owned);
        socket.peer_addr().map_err(|_| not_inherited(fd, launcher))?;
        let adopt = || {
            // A program that this rank starts must not pass for the rank.
            rustix::io::fcntl_setfd(borrowed, rustix::io::FdFlags::CLOEXEC)?;
            socket.set_nonblocking(false)?;
            inode(&socket)
        };
        let inode = adopt().map_err(|why| Error::system("use the launcher's socket", why))?;
        Ok((Self::new(socket, launcher.to_owned(), deadline), inode))
    }

    /// Connects, and keeps trying while the other side may still be starting.
    pub fn dial(host: &str, port: u16, deadline: Deadline) -> Result<Self> {
        let other = format!("{host}:{port}");
        let mut problem = io::Error::from(io::ErrorKind::TimedOut);
        while let Some(left) = deadline.left() {
            match connect(host, port, left.min(Duration::from_secs(5))) {
                Ok(stream) => return Ok(Self::new(stream.into(), other, deadline)),
                Err(why) => problem = why,
            }
            thread::sleep(left.min(Duration::from_millis(50)));
        }
        Err(deadline.missed(&format!("{other} did not answer ({problem})")))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.attempt(|reader| reader.get_mut().write_all(bytes))
    }

    pub fn read(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.attempt(|reader| reader.read_exact(bytes))
    }

    /// A line, without its end.
    pub fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.attempt(|reader| reader.take(4 * MAX_VALUE as u64).read_line(&mut line))?;
        match line.pop() {
            Some('\n') => Ok(line),
            _ => Err(self.hung_up()),
        }
    }

    /// The error for a reply that makes no sense.
    pub fn unexpected(&self, reply: &str) -> Error {
        // A precision does not shorten `Debug` text.
        let reply = format!("{reply:.200}");
        let message = format!("cannot join the job: {} answered {reply:?}", self.other);
        Error::new(ErrorKind::System, message)
    }

    fn hung_up(&self) -> Error {
        let message = format!("{} hung up before every rank had joined", self.other);
        Error::new(ErrorKind::PeerLost, message)
    }

    fn attempt<T>(
        &mut self,
        io: impl FnOnce(&mut BufReader<Limited>) -> io::Result<T>,
    ) -> Result<T> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};

        io(&mut self.reader).map_err(|why| match why.kind() {
            WouldBlock | TimedOut => self.reader.get_ref().deadline.missed_by_some(),
            UnexpectedEof | BrokenPipe | ConnectionReset => self.hung_up(),
            _ => Error::system(&format!("talk to {}", self.other), why),
        })
    }
}

fn connect(host: &str, port: u16, timeout: Duration) -> io::Result<TcpStream> {
    let mut problem = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for address in (host, port).to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, timeout) {
            // Dialing an idle local port can connect a socket to itself.
            Ok(stream) if stream.local_addr()? == address => {}
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(why) => problem = why,
        }
    }
    Err(problem)
}

pub(super) fn inode(socket: &Socket) -> io::Result<u64> {
    Ok(rustix::fs::fstat(socket)?.st_ino as _)
}

pub(super) fn not_inherited(fd: RawFd, launcher: &str) -> Error {
    let message = format!(
        "descriptor {fd}, the socket to {launcher}, is gone: a wrapper closed it, or the process \
         that started this one has joined the job itself"
    );
    Error::new(ErrorKind::System, message)
}
