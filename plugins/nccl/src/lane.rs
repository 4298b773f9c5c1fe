//! An endpoint, and a thread that does its copying while long messages flow.
//!
//! NCCL has one thread for all of a GPU's connections, and over TCP one core's copying is the limit.
//! That thread only leaves orders and collects outcomes, and does the work itself while the helper
//! sleeps.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::*},
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use slab::Slab;
use tagwire::{Buffer, Error, ErrorKind, Result};

use crate::{
    network::Network,
    traffic::{Order, Outcome, Traffic},
};

/// How long a helper stays awake once no long message moves: many times what waking it costs.
const LINGER: Duration = Duration::from_millis(1);

struct Shared {
    traffic: Mutex<Traffic>,
    /// Whether the helper is awake, or about to be.
    helped: AtomicBool,
    closing: AtomicBool,
}

struct Ticket {
    connection: usize,
    outcome: Option<Result<usize>>,
}

pub struct Lane {
    shared: Arc<Shared>,
    helper: Option<JoinHandle<()>>,
    orders: Sender<Order>,
    outcomes: Receiver<Outcome>,
    tickets: Slab<Ticket>,
}

impl Lane {
    pub fn open(has_helper: bool) -> Result<Self> {
        let ((orders, order_box), (outcome_box, outcomes)) = (mpsc::channel(), mpsc::channel());
        let traffic = Mutex::new(Traffic::new(Network::open()?, order_box, outcome_box));
        let shared = Arc::new(Shared { traffic, helped: false.into(), closing: false.into() });
        let helper = has_helper.then(|| {
            let shared = Arc::clone(&shared);
            thread::Builder::new().name("tagwire-nccl".into()).spawn(move || shared.help())
        });
        let helper = helper.transpose().map_err(|cause| {
            let why = format!("cannot start a thread: {cause} (set TAGWIRE_NCCL_THREADS=0)");
            Error::new(ErrorKind::System, why)
        })?;
        Ok(Self { shared, helper, orders, outcomes, tickets: Slab::new() })
    }

    pub fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.shared.traffic.lock()
    }

    /// Starts the connection's next send or receive, and returns its ticket.
    ///
    /// # Safety
    /// The buffer is valid until the ticket is done or the connection closed.
    pub unsafe fn post(&mut self, connection: usize, buffer: Buffer) -> usize {
        let ticket = self.tickets.insert(Ticket { connection, outcome: None });
        let order = Order { ticket, connection, buffer };
        let is_long = order.is_long();
        self.orders.send(order).expect("the lane holds the other end");
        if is_long {
            self.wake_helper();
        }
        self.advance_unless_helped();
        ticket
    }

    /// Returns the message's length once the ticket is done, and then forgets the ticket.
    pub fn test(&mut self, ticket: usize) -> Result<Option<usize>> {
        if self.tickets[ticket].outcome.is_none() {
            self.advance_unless_helped();
            self.collect_outcomes();
        }
        // A failed one stays, since NCCL may ask again before it gives up.
        let len = self.tickets[ticket].outcome.clone().transpose()?;
        Ok(len.inspect(|_| drop(self.tickets.remove(ticket))))
    }

    /// Closes a connection that [is quiet](Traffic::is_quiet).
    pub fn close(&mut self, connection: usize) -> Result<()> {
        self.collect_outcomes();
        self.tickets.retain(|_, ticket| ticket.connection != connection);
        self.traffic().network.close(connection)
    }

    fn collect_outcomes(&mut self) {
        for (ticket, outcome) in self.outcomes.try_iter() {
            self.tickets[ticket].outcome = Some(outcome);
        }
    }

    fn advance_unless_helped(&self) {
        // One that has panicked must not leave NCCL waiting.
        let lives = self.helper.as_ref().is_some_and(|helper| !helper.is_finished());
        if !(lives && self.shared.helped.load(Acquire)) && self.traffic().advance() {
            self.wake_helper();
        }
    }

    fn wake_helper(&self) {
        if let Some(helper) = &self.helper
            && !self.shared.helped.swap(true, AcqRel)
        {
            helper.thread().unpark();
        }
    }
}

impl Drop for Lane {
    // NCCL may unload the library next.
    fn drop(&mut self) {
        self.shared.closing.store(true, Release);
        if let Some(helper) = self.helper.take() {
            helper.thread().unpark();
            drop(helper.join());
        }
    }
}

impl Shared {
    fn help(&self) {
        let mut busy_at = Instant::now();
        while !self.closing.load(Acquire) {
            if !self.helped.load(Acquire) {
                thread::park();
                busy_at = Instant::now();
            } else if self.advance_fairly() {
                busy_at = Instant::now();
            } else if busy_at.elapsed() < LINGER {
                thread::yield_now();
            } else {
                // An order that comes just now is taken up by NCCL's next test.
                self.helped.store(false, Release);
            }
        }
    }

    /// NCCL's other threads connect and close meanwhile, and must get their turn.
    fn advance_fairly(&self) -> bool {
        let mut traffic = self.traffic.lock();
        let busy = traffic.advance();
        MutexGuard::unlock_fair(traffic);
        busy
    }
}
