//! The endpoint: the engine behind a lock, with a progress thread and ways to wait.

mod attendant;
mod builder;
mod closing;
mod core;
mod counter;
mod lock;
mod messages;
mod one_sided;
mod peers;
mod sentry;
mod signals;
mod waiting;

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32},
    },
    thread::JoinHandle,
};

use parking_lot::Mutex;

use self::{attendant::Alarms, core::Core, waiting::Descriptor};
pub use self::{
    builder::Builder, closing::Traffic, counter::Counter, messages::Claim, one_sided::Region,
};
use crate::{
    address::Address,
    engine::{Engine, SizeOption},
    error::Result,
};

/// One party to communication: an address, a table of peers, one matcher and one completion queue,
/// over every provider that can run here.
///
/// This is the API for runtime authors. It takes raw buffers, so its transfers are `unsafe`.
/// Clones share the endpoint, and dropping the last one [closes](Self::close) it. Any thread may
/// call anything; the calls are cheapest while one thread makes them.
///
/// ```
/// use tagwire::{Endpoint, Filter, Options, Tag};
///
/// let endpoint = Endpoint::builder().build()?;
/// let me = endpoint.insert(endpoint.address())?;
/// let mut buffer = [0u8; 5];
/// // SAFETY: the buffer is left alone until the receive's entry has come.
/// unsafe { endpoint.recv(Filter::new(Tag::bits(7)), (&mut buffer[..]).into(), Options::new(1)) }?;
/// endpoint.inject(me, 0, Tag::bits(7), b"hello", Options::default())?;
/// endpoint.wait(None, |entry| assert_eq!((entry.context, entry.len), (1, 5)));
/// assert_eq!(&buffer, b"hello");
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone)]
pub struct Endpoint {
    inner: Arc<Inner>,
    /// The inner one's, a load nearer.
    core: Arc<Core>,
}

/// The progress thread, until somebody joins it, and what it sleeps on.
type Attendance = (Option<JoinHandle<()>>, Arc<Alarms>);

struct Inner {
    core: Arc<Core>,
    address: Address,
    name: String,
    prints_stats: bool,
    /// Counts calls to `signal`, and says whether `wait` has yet to see the latest.
    signals: AtomicU32,
    signalled: AtomicBool,
    descriptor: OnceLock<Result<Arc<Descriptor>>>,
    /// `None` once closed, and on the simulated network.
    thread: Mutex<Option<Attendance>>,
    /// A forked child has a copy of the endpoint, and must leave the parent's links alone.
    process: u32,
}

impl Endpoint {
    /// Starts to describe an endpoint.
    pub fn builder() -> Builder {
        Builder::default()
    }

    #[inline(always)]
    fn engine<R>(&self, call: impl FnOnce(&mut Engine) -> R) -> R {
        self.core.call(
            #[inline(always)]
            |locked| call(&mut locked.engine),
        )
    }

    /// The lines of a hang report: the posted receives, unexpected messages and pending sends by
    /// peer, group and tag, and whatever else waits for a peer.
    ///
    /// ```
    /// use tagwire::{Endpoint, Options, Tag};
    /// let endpoint = Endpoint::builder().build()?;
    /// let me = endpoint.insert(endpoint.address())?;
    /// endpoint.inject(me, 0, Tag::mpi(7), b"hello", Options::default())?;
    /// while endpoint.progress() {}
    /// assert_eq!(endpoint.pending(), ["1 unexpected message from peer 0, group 0, tag 7 (5 bytes)"]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn pending(&self) -> Vec<String> {
        self.engine(|engine| engine.pending())
    }

    /// The current value of a size option, in bytes.
    pub fn size(&self, option: SizeOption) -> usize {
        self.engine(|engine| engine.size(option))
    }

    /// Lowers a size option. Lowering a maximum lowers its inject size to fit.
    ///
    /// # Errors
    /// `Invalid` for a higher value, and `BadState` after the endpoint's first operation.
    pub fn set_size(&self, option: SizeOption, bytes: usize) -> Result<()> {
        self.engine(|engine| engine.set_size(option, bytes))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.inner.name).field(&self.inner.address).finish()
    }
}
