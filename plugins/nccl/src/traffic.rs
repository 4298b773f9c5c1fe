//! Carrying out NCCL's sends and receives, on whichever thread has the time.

use std::{
    collections::VecDeque,
    sync::mpsc::{Receiver, Sender},
};

use tagwire::{Buffer, ErrorKind, Result};

use crate::network::Network;

/// A connection's next send or receive. Its buffer is valid until it has succeeded, or the
/// connection [is quiet](Traffic::is_quiet).
pub struct Order {
    pub ticket: usize,
    pub connection: usize,
    pub buffer: Buffer,
}

impl Order {
    /// Whether copying it takes far longer than passing it to another thread.
    pub fn is_long(&self) -> bool {
        self.buffer.len() >= 64 << 10
    }
}

/// An order's ticket, and its message's length.
pub type Outcome = (usize, Result<usize>);

pub struct Traffic {
    pub network: Network,
    orders: Receiver<Order>,
    outcomes: Sender<Outcome>,
    /// Those that the endpoint had no room for.
    waiting: VecDeque<Order>,
    /// Each with the network's request.
    posted: Vec<(Order, usize)>,
}

impl Traffic {
    pub fn new(network: Network, orders: Receiver<Order>, outcomes: Sender<Outcome>) -> Self {
        Self { network, orders, outcomes, waiting: VecDeque::new(), posted: Vec::new() }
    }

    /// Returns whether anything happened while a long order was under way.
    pub fn advance(&mut self) -> bool {
        let activity = self.network.activity();
        let report = |order: &Order, outcome| drop(self.outcomes.send((order.ticket, outcome)));
        self.waiting.extend(self.orders.try_iter());
        let posts = !self.waiting.is_empty();
        while let Some(order) = self.waiting.pop_front() {
            // SAFETY: promised of every order.
            match unsafe { self.network.post(order.connection, order.buffer) } {
                Ok(request) => self.posted.push((order, request)),
                Err(error) if error.kind() == ErrorKind::Again => {
                    self.waiting.push_front(order);
                    break;
                }
                Err(error) => report(&order, Err(error)),
            }
        }
        let has_long = self.posted.iter().any(|(order, _)| order.is_long());
        let progress = self.network.progress();
        self.posted.retain(|(order, request)| {
            let outcome = progress.clone().and_then(|()| self.network.test(*request));
            outcome.transpose().map(|outcome| report(order, outcome)).is_none()
        });
        has_long && (posts || self.network.activity() != activity)
    }

    /// Withdraws the connection's orders, and returns whether its buffers are all free.
    pub fn is_quiet(&mut self, connection: usize) -> Result<bool> {
        self.waiting.extend(self.orders.try_iter());
        self.waiting.retain(|order| order.connection != connection);
        self.posted.retain(|(order, _)| order.connection != connection);
        self.network.is_quiet(connection)
    }
}
