//! A group with an endpoint of its own.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::{prelude::*, types::PyBytes};
use tagwire::{Collective, Error, ErrorKind, Settings, collective::Call};

use crate::{
    arguments::{Blocks, Reducer, Span, duration, segment},
    message::Message,
    raise,
};

/// Collective calls block for at most `timeout` seconds. Messages return at once.
#[pyclass(frozen, module = "tagwire._native")]
pub struct Group(Mutex<Option<Arc<tagwire::Group>>>);

impl Group {
    fn open(&self) -> tagwire::Result<Arc<tagwire::Group>> {
        let closed = || Error::new(ErrorKind::BadState, "this process group has been destroyed");
        self.0.lock().clone().ok_or_else(closed)
    }

    fn run(&self, py: Python<'_>, call: Call, timeout: f64) -> PyResult<()> {
        py.detach(move || {
            let group = self.open()?;
            // SAFETY: the package holds the tensors for the call, and copies any that overlap.
            unsafe { Collective::raw(&group, call) }.run_within(duration(timeout))
        })
        .map_err(raise)
    }
}

#[pymethods]
impl Group {
    /// Joins as `rank`. `exchange` is given some bytes and returns those of every rank.
    #[new]
    fn new(rank: usize, exchange: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut raised = None;
        let all_gather = |mine: &[u8]| {
            let all = exchange.call1((PyBytes::new(exchange.py(), mine),));
            all.and_then(|all| all.extract::<Vec<Vec<u8>>>()).map_err(|error| {
                raised = Some(error);
                ErrorKind::Cancelled.into()
            })
        };
        match Settings::from_env().and_then(|settings| tagwire::join_by(settings, rank, all_gather))
        {
            Ok(group) => Ok(Self(Mutex::new(Some(Arc::new(group))))),
            Err(error) => Err(raised.unwrap_or_else(|| raise(error))),
        }
    }

    /// The endpoint closes once the calls and messages under way have ended.
    fn close(&self, py: Python<'_>) {
        let group = self.0.lock().take();
        py.detach(|| drop(group));
    }

    /// Fails whatever is under way with `rank`.
    fn abort(&self, py: Python<'_>, rank: usize) -> PyResult<()> {
        py.detach(|| self.open()?.abort(rank)).map_err(raise)
    }

    fn barrier(&self, py: Python<'_>, timeout: f64) -> PyResult<()> {
        self.run(py, Call::Barrier, timeout)
    }

    fn broadcast(&self, py: Python<'_>, root: usize, data: Span, timeout: f64) -> PyResult<()> {
        self.run(py, Call::Broadcast { root, data: segment(data) }, timeout)
    }

    fn reduce(
        &self,
        py: Python<'_>,
        root: usize,
        reducer: &Reducer,
        data: Span,
        timeout: f64,
    ) -> PyResult<()> {
        let (reducer, input) = (reducer.0, segment(data));
        self.run(py, Call::Reduce { root, reducer, input, output: input.start }, timeout)
    }

    fn all_reduce(
        &self,
        py: Python<'_>,
        reducer: &Reducer,
        data: Span,
        timeout: f64,
    ) -> PyResult<()> {
        let (reducer, input) = (reducer.0, segment(data));
        self.run(py, Call::AllReduce { reducer, input, output: input.start }, timeout)
    }

    fn reduce_scatter(
        &self,
        py: Python<'_>,
        reducer: &Reducer,
        input: Blocks,
        output: Span,
        timeout: f64,
    ) -> PyResult<()> {
        let (reducer, input, output) = (reducer.0, input.into(), segment(output).start);
        self.run(py, Call::ReduceScatter { reducer, input, output }, timeout)
    }

    fn all_gather(
        &self,
        py: Python<'_>,
        input: Span,
        output: Blocks,
        timeout: f64,
    ) -> PyResult<()> {
        self.run(py, Call::AllGather { input: segment(input), output: output.into() }, timeout)
    }

    fn all_to_all(
        &self,
        py: Python<'_>,
        input: Blocks,
        output: Blocks,
        timeout: f64,
    ) -> PyResult<()> {
        self.run(py, Call::AllToAll { input: input.into(), output: output.into() }, timeout)
    }

    fn gather(
        &self,
        py: Python<'_>,
        root: usize,
        input: Span,
        output: Blocks,
        timeout: f64,
    ) -> PyResult<()> {
        self.run(py, Call::Gather { root, input: segment(input), output: output.into() }, timeout)
    }

    fn scatter(
        &self,
        py: Python<'_>,
        root: usize,
        input: Blocks,
        output: Span,
        timeout: f64,
    ) -> PyResult<()> {
        self.run(py, Call::Scatter { root, input: input.into(), output: segment(output) }, timeout)
    }

    /// `owner` keeps `data` alive, and is held until the send has ended.
    fn send(
        &self,
        py: Python<'_>,
        to: usize,
        tag: u64,
        data: Span,
        owner: Py<PyAny>,
    ) -> PyResult<Message> {
        let group = self.open().map_err(raise)?;
        // SAFETY: `owner` is the tensor that `data` lies in.
        Ok(Message::sent(py.detach(|| unsafe { group.send_raw(to, tag, segment(data), owner) })))
    }

    /// As `send`, from any rank if `source` is `None`.
    fn recv(
        &self,
        py: Python<'_>,
        source: Option<usize>,
        tag: u64,
        data: Span,
        owner: Py<PyAny>,
    ) -> PyResult<Message> {
        let group = self.open().map_err(raise)?;
        // SAFETY: `owner` is the tensor that `data` lies in.
        let transfer = py.detach(|| unsafe { group.recv_raw(source, tag, segment(data), owner) });
        Ok(Message::received(transfer))
    }
}
