//! New groups from old.

use std::sync::{Arc, atomic::Ordering};

use super::{Group, Member};
use crate::{Error, ErrorKind, Result, limits::MAX_GROUP};

impl Group {
    /// The group of the ranks that gave the same `color`, ordered by `key` and then by their rank
    /// here. *Collective.*
    ///
    /// ```
    /// let world = tagwire::join()?;
    /// let row = world.split(world.rank() / 4, world.rank())?;
    /// assert_eq!(row.rank(), world.rank() % 4);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        // Ids are never reused, so a late message cannot turn up in a newer group.
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let all = self.everyones([color as u64, key as u64, id])?;
        if let Some(rank) = all.iter().position(|&[.., id]| id > u64::from(MAX_GROUP)) {
            let message = format!("rank {rank} has made {MAX_GROUP} groups, the most it can");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let mut ranks: Vec<_> = (0..self.size()).filter(|&r| all[r][0] == color as u64).collect();
        ranks.sort_by_key(|&rank| all[rank][1]);
        let member = |&rank: &usize| Member { id: all[rank][2] as u32, ..self.members[rank] };
        Ok(Self {
            dispatcher: Arc::clone(&self.dispatcher),
            endpoint: self.endpoint.clone(),
            members: ranks.iter().map(member).collect(),
            rank: ranks.iter().take_while(|&&rank| rank != self.rank).count(),
            id: id as u32,
            next_id: Arc::clone(&self.next_id),
            driver: Arc::default(),
        })
    }

    /// The group of the ranks on this host. *Collective.*
    pub fn split_by_host(&self) -> Result<Self> {
        self.split(self.members[self.rank].host as usize, 0)
    }

    /// A group of the same ranks whose messages never meet this one's, as a library wants for
    /// its own traffic. *Collective.*
    pub fn duplicate(&self) -> Result<Self> {
        self.split(0, 0)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::{Barrier, Mutex},
        thread,
    };

    use super::*;
    use crate::{Settings, join_by};

    #[test]
    fn one_rank_running_out_of_ids_is_an_error_on_all() {
        let (cards, all_in) = (Mutex::new(vec![Vec::new(); 3]), Barrier::new(3));
        let run = |rank: usize| {
            let mut settings = Settings::default();
            settings.set("TAGWIRE_IFACE", "lo").unwrap();
            let exchange = |card: &[u8]| {
                cards.lock().unwrap()[rank] = card.to_vec();
                all_in.wait();
                Ok(cards.lock().unwrap().clone())
            };
            let world = join_by(settings, rank, exchange).unwrap();
            if rank == 1 {
                world.next_id.store(MAX_GROUP.into(), Ordering::Relaxed);
            }
            let last = world.duplicate().unwrap();
            let error = world.duplicate().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TooLarge);
            assert!(error.to_string().contains("rank 1"), "{error}");
            last.barrier().unwrap();
        };
        thread::scope(|scope| (0..3).for_each(|rank| _ = scope.spawn(move || run(rank))));
    }
}
