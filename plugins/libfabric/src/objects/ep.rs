//! An endpoint: one of tagwire's, and what libfabric keeps beside it.

use std::collections::HashMap;

use tagwire::{Address, Claim, Endpoint, ErrorKind, Format, Peer, SizeOption};

use super::pending::Pending;
use crate::{
    abi::Context,
    errno::{Errno, Outcome},
    fi,
};

const USUAL_MIN_MULTI_RECV: usize = 64;

/// The transmitting or the receiving half of an endpoint.
#[derive(Default)]
pub struct Side {
    pub queue: Option<usize>,
    /// Only operations with `FI_COMPLETION` report success.
    pub selective: bool,
    /// For the calls that take none.
    pub default_flags: u64,
}

pub struct Ep {
    /// First, so that it closes before the memory of its operations is freed.
    pub endpoint: Endpoint,
    pub pending: Pending,
    /// By the context that claimed them.
    pub claims: HashMap<Context, Claim>,
    pub tx: Side,
    pub rx: Side,
    pub vector: Option<usize>,
    /// By index in the address vector.
    peers: Vec<Option<Peer>>,
    pub format: Format,
    pub min_multi_recv: usize,
    pub directed: bool,
    pub grouped: bool,
    pub enabled: bool,
    /// Whether it has sent a message since it last posted a receive.
    pub has_spoken: bool,
    /// The most that an untagged and a tagged inject take, which is fixed once it is enabled.
    pub inject_sizes: [usize; 2],
}

impl Ep {
    pub fn new(endpoint: Endpoint, format: Format) -> Self {
        Self {
            endpoint,
            pending: Pending::default(),
            claims: HashMap::new(),
            tx: Side::default(),
            rx: Side::default(),
            vector: None,
            peers: Vec::new(),
            format,
            min_multi_recv: USUAL_MIN_MULTI_RECV,
            directed: false,
            grouped: false,
            enabled: false,
            has_spoken: false,
            inject_sizes: [0; 2],
        }
    }

    pub fn enable(&mut self) -> Outcome {
        Errno::NO_AV.unless(self.vector.is_some())?;
        let options = [SizeOption::InjectMsg, SizeOption::InjectTagged];
        (self.enabled, self.inject_sizes) = (true, options.map(|it| self.endpoint.size(it)));
        Ok(())
    }

    pub fn learn(&mut self, index: usize, address: &Address, user_id: u64) -> Outcome {
        let peer = self.endpoint.insert(address)?;
        self.peers.resize(self.peers.len().max(index + 1), None);
        self.peers[index] = Some(peer);
        Ok(self.endpoint.set_user_id(peer, user_id)?)
    }

    /// Operations that are still pending with the peer are cancelled.
    pub fn forget(&mut self, index: usize) -> Outcome {
        let peer = self.peers[index].take().ok_or(Errno::INVALID)?;
        Ok(match self.endpoint.remove(peer) {
            Err(error) if error.kind() == ErrorKind::Busy => {
                self.endpoint.abort(peer).and_then(|()| self.endpoint.remove(peer))
            }
            removed => removed,
        }?)
    }

    /// The peer and the group that an `fi_addr_t` names.
    #[inline(always)]
    pub fn destination(&self, addr: u64) -> Outcome<(Peer, u32)> {
        Errno::BAD_STATE.unless(self.enabled)?;
        let peer = self.peers.get(addr as u32 as usize).copied().flatten();
        let group = (addr >> 32) as u32;
        Ok((peer.filter(|_| self.grouped || group == 0).ok_or(Errno::INVALID)?, group))
    }

    /// The same for a receive, where an index of all ones is any peer.
    #[inline(always)]
    pub fn source(&self, addr: u64) -> Outcome<(Option<Peer>, u32)> {
        Errno::BAD_STATE.unless(self.enabled)?;
        if self.directed && addr as u32 != u32::MAX {
            return self.destination(addr).map(|(peer, group)| (Some(peer), group));
        }
        Ok((None, if self.grouped && addr != fi::ADDR_UNSPEC { (addr >> 32) as u32 } else { 0 }))
    }

    pub fn side(&mut self, flags: u64) -> Outcome<&mut Side> {
        match flags & (fi::SEND | fi::RECV) {
            fi::SEND => Ok(&mut self.tx),
            fi::RECV => Ok(&mut self.rx),
            _ => Err(Errno::INVALID),
        }
    }
}
