//! The all-gather under barriers, splits and windows.

use bytemuck::Pod;

use super::{
    Group,
    select::GATHER,
    slices::{destination, source},
};
use crate::{
    Buffer, Error, ErrorKind, Filter, Level, Result,
    dispatch::{Recv, Send},
};

impl Group {
    /// Returns once every rank has called it. *Collective.*
    ///
    /// # Errors
    /// `PeerLost`, on every rank that is left, if one has died without calling it.
    pub fn barrier(&self) -> Result<()> {
        self.gather_around::<u8>(&mut [], 0)
    }

    /// Every rank's `value`, in rank order.
    pub(super) fn gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut values = vec![value; self.size()];
        self.gather_around(&mut values, 1)?;
        values.rotate_right(self.rank);
        Ok(values)
    }

    /// Bruck's algorithm: `values` starts with this rank's `each` elements, and gets those of the
    /// ranks after it. A rank that meets a failure still does every round, and passes the news on
    /// as completion data; if it stopped, others would wait for it.
    fn gather_around<T: Pod>(&self, values: &mut [T], each: usize) -> Result<()> {
        let size = self.size();
        let mut failure: Option<(usize, Error)> = None;
        for distance in (0..usize::BITS).map(|round| 1 << round).take_while(|&d| d < size) {
            let (to, from) = ((self.rank + size - distance) % size, (self.rank + distance) % size);
            let len = each * distance.min(size - distance);
            let (known, unknown) = values.split_at_mut(each * distance);
            let filter = Filter::new(GATHER).group(self.id).from(self.members[from].peer);
            let recv = Recv(filter, destination(&mut unknown[..len]));
            let send = Send {
                peer: self.members[to].peer,
                group: self.members[to].id,
                tag: GATHER,
                buffer: source(&known[..len]),
                data: failure.as_ref().map(|(rank, _)| *rank as u64),
                level: Level::Inject,
            };
            // SAFETY: `values` is borrowed until the scope has ended.
            let heard = self.scope(|scope| unsafe {
                let incoming = scope.start(&self.dispatcher, recv, Buffer::EMPTY, |c, _| Ok(*c));
                // If `to` is gone, those who listen to it find out.
                let _ = self.dispatcher.run(send);
                incoming?.wait()
            });
            let problem = match heard.map(|completion| (completion.data, completion.len)) {
                Ok((None, got)) if got == len * size_of::<T>() => None,
                Ok((Some(rank), _)) => Some((rank as usize, absent(rank))),
                Err(error) if error.kind() != ErrorKind::Truncated => Some((from, error)),
                _ => Some((
                    from,
                    Error::invalid(format!("rank {from} is in another collective call")),
                )),
            };
            failure = failure.or(problem);
        }
        failure.map_or(Ok(()), |(_, error)| Err(error))
    }
}

fn absent(rank: u64) -> Error {
    Error::new(ErrorKind::PeerLost, format!("rank {rank} did not take part in a collective call"))
}
