//! The address table.

use super::Endpoint;
use crate::{
    address::Address,
    completion::{Completion, Stranger},
    error::Result,
    operation::Peer,
};

impl Endpoint {
    /// How many connections it has or is dialing: what `TAGWIRE_CONNECTIONS` limits.
    pub fn connections(&self) -> usize {
        self.engine(|engine| engine.connections())
    }

    /// Tells a simulated endpoint, which has no clock, that half a second has passed.
    #[cfg(feature = "sim")]
    pub fn tick(&self) {
        self.engine(|engine| engine.tick());
    }

    /// What others insert to reach this endpoint. Whoever holds it is admitted.
    pub fn address(&self) -> &Address {
        &self.inner.address
    }

    /// Puts an address at the lowest free index, or returns the index that it has. No link is made
    /// until an operation names the peer.
    ///
    /// # Errors
    /// `TooLarge` past [`MAX_PEERS`](crate::limits::MAX_PEERS).
    pub fn insert(&self, address: &Address) -> Result<Peer> {
        self.engine(|engine| engine.insert(address))
    }

    /// Inserts addresses in order, such as an [`Address::range`], and reports on each.
    pub fn insert_all(&self, addresses: &[Address]) -> Vec<Result<Peer>> {
        self.engine(|engine| addresses.iter().map(|address| engine.insert(address)).collect())
    }

    /// The address at an index.
    ///
    /// # Errors
    /// `Invalid` if the index is unused.
    pub fn lookup(&self, peer: Peer) -> Result<Address> {
        self.engine(|engine| engine.lookup(peer))
    }

    /// The address of a sender that was not inserted, to insert it and reply.
    ///
    /// # Errors
    /// `PeerLost` if it has left and all its messages have been received.
    pub fn address_of(&self, stranger: Stranger) -> Result<Address> {
        self.engine(|engine| engine.address_of(stranger))
    }

    /// Makes entries name the peer by `id`. Operations still take its index.
    ///
    /// # Errors
    /// `Invalid` if the index is unused.
    pub fn set_user_id(&self, peer: Peer, id: u64) -> Result<()> {
        self.engine(|engine| engine.set_user_id(peer, id))
    }

    /// Has [hang reports](Self::pending) call the peer `label`, such as "rank 3".
    ///
    /// # Errors
    /// `Invalid` if the index is unused.
    pub fn set_label(&self, peer: Peer, label: &str) -> Result<()> {
        self.engine(|engine| engine.set_label(peer, label))
    }

    /// Frees an index. What the peer sends from now on comes from a stranger.
    ///
    /// # Errors
    /// `Invalid` if the index is unused, and `Busy` while operations with the peer are pending.
    pub fn remove(&self, peer: Peer) -> Result<()> {
        self.engine(|engine| engine.remove(peer))
    }

    /// Ends every pending operation with the peer as `Cancelled`, without its help, and hangs up on
    /// it. Their buffers are not touched again. The peer stays in the table and may come back.
    ///
    /// It also frees a [`close`](Self::close) on another thread that waits for the peer.
    ///
    /// # Errors
    /// `Invalid` if the index is unused, and `BadState` once closing has no use for the peer.
    pub fn abort(&self, peer: Peer) -> Result<()> {
        self.engine(|engine| engine.abort(peer))
    }

    /// Moves the traffic to a peer onto another of its routes, which are numbered from 0, best
    /// first. Order holds across the move, and if the route does not answer nothing changes.
    ///
    /// # Errors
    /// `Invalid` if there is no such peer or route.
    pub fn reroute(&self, peer: Peer, route: usize) -> Result<()> {
        self.engine(|engine| engine.reroute(peer, route))
    }

    /// Turns an entry's failure into an error that names the peer and the cause.
    ///
    /// # Errors
    /// If the entry reports one.
    #[inline]
    pub fn explain(&self, entry: &Completion) -> Result<()> {
        match entry.error {
            None => Ok(()),
            Some(_) => self.explain_failure(entry),
        }
    }

    #[cold]
    fn explain_failure(&self, entry: &Completion) -> Result<()> {
        self.engine(|engine| engine.explain(entry))
    }
}
