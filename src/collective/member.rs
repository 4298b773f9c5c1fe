//! Who is in a team, and how its entries are told apart.

use crate::Peer;

/// One rank of a [`Team`](super::Team).
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// The rank, in this endpoint's table.
    pub peer: Peer,
    /// The peer group that it receives the team's messages in. The team uses that group's CCL tags
    /// below 2<sup>63</sup>.
    pub group: u32,
}

/// The contexts that a [`Team`](super::Team) posts with.
#[derive(Clone, Copy, Debug)]
pub struct Contexts {
    /// These entries are for [`Team::deliver`](super::Team::deliver). They come only while a call is under way.
    pub team: u64,
    /// These entries are to be dropped. They may come even when the team is gone.
    pub ignored: u64,
}
