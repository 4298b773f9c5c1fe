//! The process's lanes, and which of them each listener and connection gets.

use std::sync::{
    OnceLock,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tagwire::{Result, Settings, limits::MAX_NCCL_THREADS};

use crate::lane::Lane;

/// Each is open while it has a listener or a connection, since NCCL has no call to finish.
static LANES: [Mutex<Option<Lane>>; MAX_NCCL_THREADS] = [const { Mutex::new(None) }; _];
/// There is a lane for each helper, or one with none.
static HELPERS: OnceLock<usize> = OnceLock::new();
static LISTENERS: AtomicU32 = AtomicU32::new(0);

/// A listener, connection or ticket of a lane's.
#[derive(Clone, Copy)]
pub struct Item {
    pub lane: usize,
    pub index: usize,
}

impl Item {
    /// Never 0.
    pub fn to_word(self) -> usize {
        (self.index + 1) * LANES.len() + self.lane
    }

    pub fn from_word(word: usize) -> Self {
        Self { lane: word % LANES.len(), index: (word / LANES.len()).wrapping_sub(1) }
    }
}

/// Reads the settings, and tries them out.
pub fn prepare() -> Result<()> {
    let helpers = Settings::from_env()?.nccl_threads();
    HELPERS.get_or_init(|| helpers);
    with(0, |_| Ok(())).map(|()| close_if_unused(0))
}

fn helpers() -> usize {
    *HELPERS.get().expect("NCCL calls init first")
}

/// The first half of the lanes receive. NCCL listens for one channel after another, so taking turns
/// spreads the channels out.
pub fn new_listener() -> Item {
    let index = LISTENERS.fetch_add(1, Relaxed) as usize;
    Item { lane: index % (helpers() / 2).max(1), index }
}

/// The lane that sends to a peer's listener of this number: one of the second half.
pub fn sender_for(listener: u32) -> usize {
    helpers() / 2 + listener as usize % helpers().div_ceil(2).max(1)
}

pub fn with<T>(lane: usize, call: impl FnOnce(&mut Lane) -> Result<T>) -> Result<T> {
    match &mut *LANES[lane].lock() {
        Some(lane) => call(lane),
        closed => call(closed.insert(Lane::open(helpers() > 0)?)),
    }
}

pub fn close_if_unused(lane: usize) {
    LANES[lane].lock().take_if(|lane| lane.traffic().network.is_unused());
}
