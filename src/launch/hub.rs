//! tagwire's own exchange, for `tagwire run` and for jobs that have only a host and port.
//!
//! Each rank sends the line `tagwire RANK SIZE HEX`. The hub answers all of them with one line of
//! hex per rank, or with `error TEXT`.

use std::{
    io::{self, Read},
    net::TcpListener,
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;

use super::{
    Place,
    wire::{Deadline, MAX_VALUE, Wire},
};
use crate::error::{Error, ErrorKind, Result};

/// Connections that may stay open without saying who they are, beyond one for each rank.
const SPARE_CALLERS: usize = 64;

/// A rank's side.
pub(super) fn all_gather(mut wire: Wire, place: Place, value: &[u8]) -> Result<Vec<Vec<u8>>> {
    let request = format!("tagwire {} {} {}\n", place.rank, place.size, hex::encode(value));
    // A hub that has given up has left its reason to be read.
    let _ = wire.write(request.as_bytes());
    let next = |_| {
        let line = wire.read_line()?;
        match line.strip_prefix("error ") {
            Some(reason) => Err(Error::new(ErrorKind::PeerLost, format!("{reason:.500}"))),
            None => hex::decode(&line).map_err(|_| wire.unexpected(&line)),
        }
    };
    (0..place.size).map(next).collect()
}

#[derive(Debug)]
struct Caller {
    socket: Socket,
    /// Known from the start if the hub's owner started the process.
    rank: Option<usize>,
    line: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Hub {
    values: Vec<Option<Vec<u8>>>,
    missing: usize,
    callers: Vec<Caller>,
    joined: Vec<Socket>,
}

impl Hub {
    pub fn new(size: usize) -> Self {
        Self { values: vec![None; size], missing: size, callers: Vec::new(), joined: Vec::new() }
    }

    pub fn expect(&mut self, socket: Socket, rank: Option<usize>) {
        self.callers.push(Caller { socket, rank, line: Vec::new() });
    }

    pub fn record(&mut self, rank: usize, size: usize, value: Vec<u8>) -> Result<()> {
        let expected = self.values.len();
        let problem = match self.values.get_mut(rank) {
            Some(place @ None) if size == expected => {
                *place = Some(value);
                self.missing -= 1;
                return Ok(());
            }
            Some(Some(_)) if size == expected => format!("two processes joined as rank {rank}"),
            _ => format!("a process joined as rank {rank} of {size}, in a job of {expected}"),
        };
        Err(Error::invalid(problem))
    }

    /// Waits for every rank, then tells each the values or what went wrong.
    pub fn serve(
        mut self,
        listener: Option<TcpListener>,
        deadline: Option<Deadline>,
    ) -> Result<Vec<Vec<u8>>> {
        let outcome = self.gather(listener, deadline);
        let values: Vec<_> = self.values.into_iter().flatten().collect();
        let reply = match &outcome {
            Ok(()) => values.iter().map(|value| hex::encode(value) + "\n").collect(),
            Err(error) => format!("error {error}\n"),
        };
        let started = self.callers.into_iter().filter(|caller| caller.rank.is_some());
        for socket in self.joined.into_iter().chain(started.map(|caller| caller.socket)) {
            // A rank that has died since is for the endpoints to report.
            let _ = socket.set_nonblocking(false);
            let deadline = Deadline::after(Duration::from_secs(10));
            let _ = Wire::new(socket, "a rank".into(), deadline).write(reply.as_bytes());
        }
        outcome.map(|()| values)
    }

    fn gather(&mut self, listener: Option<TcpListener>, deadline: Option<Deadline>) -> Result<()> {
        while self.missing > 0 {
            let left = deadline.map(|d| d.left().ok_or_else(|| d.missed(&self.absentees())));
            let timeout = left.transpose()?.and_then(|left| Timespec::try_from(left).ok());
            let callers = self.callers.iter().map(|c| PollFd::new(&c.socket, PollFlags::IN));
            let mut fds: Vec<_> =
                callers.chain(listener.iter().map(|l| PollFd::new(l, PollFlags::IN))).collect();
            match poll(&mut fds, timeout.as_ref()) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(why) => return Err(Error::system("wait for the ranks", why)),
            }
            let mut ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            let called = listener.as_ref().filter(|_| ready.pop() == Some(true));
            for index in (0..ready.len()).rev().filter(|&index| ready[index]) {
                self.hear(index)?;
            }
            called.map_or(Ok(()), |listener| self.accept(listener))?;
        }
        Ok(())
    }

    fn accept(&mut self, listener: &TcpListener) -> Result<()> {
        match listener.accept() {
            Ok((stream, _)) => self.expect(stream.into(), None),
            Err(why) if why.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(why) => return Err(Error::system("accept a rank (is `ulimit -n` enough?)", why)),
        }
        if self.callers.len() > self.missing + SPARE_CALLERS {
            self.callers.remove(0);
        }
        Ok(())
    }

    /// Reads from a readable caller, and settles it once it has sent its line or hung up.
    fn hear(&mut self, index: usize) -> Result<()> {
        let caller = &mut self.callers[index];
        let mut bytes = [0; 4096];
        let len = caller.socket.read(&mut bytes).unwrap_or(0);
        caller.line.extend_from_slice(&bytes[..len]);
        if len > 0 && !bytes[..len].contains(&b'\n') && caller.line.len() < 4 * MAX_VALUE {
            return Ok(());
        }
        let caller = self.callers.remove(index);
        match (parse(&caller.line), caller.rank) {
            (Some((rank, size, value)), _) => {
                self.joined.push(caller.socket);
                self.record(rank, size, value)
            }
            (None, Some(rank)) => {
                Err(Error::new(ErrorKind::PeerLost, format!("rank {rank} ended without joining")))
            }
            (None, None) => Ok(()),
        }
    }

    fn absentees(&self) -> String {
        let absent = self.values.iter().enumerate().filter(|(_, value)| value.is_none());
        let first: Vec<_> = absent.take(8).map(|(rank, _)| rank.to_string()).collect();
        let more = if self.missing > first.len() { " and others" } else { "" };
        format!("rank {}{more} did not join", first.join(", "))
    }
}

fn parse(line: &[u8]) -> Option<(usize, usize, Vec<u8>)> {
    let line = str::from_utf8(line).ok()?.strip_prefix("tagwire ")?.strip_suffix('\n')?;
    let mut words = line.split(' ');
    Some((
        words.next()?.parse().ok()?,
        words.next()?.parse().ok()?,
        hex::decode(words.next()?).ok()?,
    ))
}
