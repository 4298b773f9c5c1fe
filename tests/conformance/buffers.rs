//! Vectored buffers and cursors.

use std::{
    cell::UnsafeCell,
    ptr::NonNull,
    rc::Rc,
    thread::{self, ThreadId},
    time::Duration,
};

use tagwire::{Cursor, Segment};

use crate::harness::*;

/// Bytes spread over separate allocations, one of them empty.
pub struct Scattered {
    parts: Vec<Memory>,
    segments: Vec<Segment>,
}

impl Scattered {
    pub fn new(node: &Node, bytes: &[u8], count: usize) -> Rc<Self> {
        let mut rng = fastrand::Rng::with_seed(count as u64);
        let mut cuts: Vec<_> = (3..=count).map(|_| rng.usize(..=bytes.len())).collect();
        cuts.extend([0, 0, bytes.len()]);
        cuts.sort();
        let parts: Vec<_> =
            cuts.windows(2).map(|cut| Memory::new(&bytes[cut[0]..cut[1]])).collect();
        let segment = |part: &Memory| Segment { start: part.start(), len: part.buffer().len() };
        node.world.keep(Self { segments: parts.iter().map(segment).collect(), parts })
    }

    pub fn buffer(&self) -> Buffer {
        Buffer::vectored(&self.segments)
    }

    pub fn read(&self) -> Vec<u8> {
        self.parts.iter().map(Memory::read).collect::<Vec<_>>().concat()
    }
}

/// A cursor that notes every call which breaks the rules.
struct Strict {
    bytes: Vec<u8>,
    next: usize,
    only_on: Option<ThreadId>,
    faults: Vec<String>,
}

impl Strict {
    fn advance(&mut self, offset: usize, len: usize) -> &mut [u8] {
        if offset != self.next {
            self.faults.push(format!("a piece at {offset} followed one ending at {}", self.next));
        }
        if self.only_on.is_some_and(|owner| owner != thread::current().id()) {
            self.faults.push("another thread ran the cursor".into());
        }
        self.next = offset + len;
        &mut self.bytes[offset..offset + len]
    }
}

impl Cursor for Strict {
    fn pack(&mut self, offset: usize, piece: &mut [u8]) {
        piece.copy_from_slice(self.advance(offset, piece.len()));
    }

    fn unpack(&mut self, offset: usize, piece: &[u8]) {
        self.advance(offset, piece.len()).copy_from_slice(piece);
    }

    fn runs_on_any_thread(&self) -> bool {
        self.only_on.is_none()
    }
}

pub struct Streamed(UnsafeCell<Strict>);

impl Streamed {
    pub fn new(node: &Node, bytes: &[u8], any_thread: bool) -> Rc<Self> {
        let only_on = (!any_thread).then(|| thread::current().id());
        node.world
            .keep(Self(Strict { bytes: bytes.into(), next: 0, only_on, faults: vec![] }.into()))
    }

    pub fn buffer(&self) -> Buffer {
        let cursor = NonNull::new(self.0.get()).unwrap();
        Buffer::cursor(cursor, unsafe { cursor.as_ref() }.bytes.len())
    }

    /// The bytes that have passed through, after checking how they did.
    #[track_caller]
    pub fn read(&self) -> Vec<u8> {
        let cursor = unsafe { &*self.0.get() };
        assert_eq!(cursor.faults, [""; 0]);
        cursor.bytes[..cursor.next].to_vec()
    }
}

pub fn send_from(a: &Node, b: &Node, buffer: Buffer) -> Op {
    let to = a.peer(b);
    a.post(&[], Options::default(), |at, _, how| unsafe { at.send(to, 0, TAG, buffer, how) }).0
}

pub fn recv_into(b: &Node, buffer: Buffer) -> Op {
    b.post(&[], Options::default(), |at, _, how| unsafe { at.recv(ANY, buffer, how) }).0
}

/// Moves one message, with its receive posted before or after it arrives.
fn transfer([a, b]: [&Node; 2], from: Buffer, to: Buffer, posted_first: bool) -> Completion {
    let early = posted_first.then(|| recv_into(b, to));
    let sent = send_from(a, b, from);
    let received = early.unwrap_or_else(|| {
        b.arrival(ANY);
        recv_into(b, to)
    });
    sent.ok();
    received.wait()
}

#[apply(everywhere)]
fn segments_concatenate_however_each_side_splits_them(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        for (out, back, posted_first) in
            [(2, limits::MAX_SEGMENTS, true), (limits::MAX_SEGMENTS, 3, false)]
        {
            let bytes = payload(out, len);
            let (from, to) =
                (Scattered::new(&a, &bytes, out), Scattered::new(&b, &blank(len), back));
            let entry = transfer([&a, &b], from.buffer(), to.buffer(), posted_first);
            assert_eq!((entry.error, entry.len), (None, len));
            assert_bytes(&to.read(), &bytes);
        }
    }
}

#[apply(everywhere)]
fn too_many_segments_are_invalid(on: Fabric) {
    let [a, b] = on.nodes();
    let buffer = Scattered::new(&a, &blank(100), limits::MAX_SEGMENTS + 1).buffer();
    let window = b.window(Backing::Registered, READ_WRITE, &blank(100));
    let (target, how) = (a.target(&window, 0), Options::default());
    unsafe {
        assert_eq!(refusal(a.endpoint.send(target.peer, 0, TAG, buffer, how)), ErrorKind::Invalid);
        assert_eq!(refusal(a.endpoint.recv(ANY, buffer, how)), ErrorKind::Invalid);
        assert_eq!(refusal(a.endpoint.put(target, buffer, how)), ErrorKind::Invalid);
        assert_eq!(refusal(a.endpoint.get(target, buffer, how)), ErrorKind::Invalid);
    }
    a.reach(&b);
    a.assert_no_entries();
}

#[apply(everywhere)]
fn cursors_see_each_byte_once_and_in_order(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES {
        for (any_thread, posted_first) in
            [(true, true), (true, false), (false, true), (false, false)]
        {
            let bytes = payload(len, len);
            let from = Streamed::new(&a, &bytes, any_thread);
            let to = Streamed::new(&b, &blank(len + 9), any_thread);
            let entry = transfer([&a, &b], from.buffer(), to.buffer(), posted_first);
            assert_eq!((entry.error, entry.len), (None, len));
            assert_bytes(&from.read(), &bytes);
            assert_bytes(&to.read(), &bytes);
        }
    }
}

#[apply(everywhere)]
fn segments_and_cursors_are_truncated_like_plain_buffers(on: Fabric) {
    let [a, b] = on.nodes();
    for len in SIZES.into_iter().skip(1) {
        for posted_first in [true, false] {
            let (from, room) = (a.world.keep(Memory::new(&payload(1, len))), blank(len / 3));
            let (segments, cursor) =
                (Scattered::new(&b, &room, 4), Streamed::new(&b, &room, false));
            for to in [segments.buffer(), cursor.buffer()] {
                let entry = transfer([&a, &b], from.buffer(), to, posted_first);
                assert_eq!((entry.error, entry.lost), (Some(ErrorKind::Truncated), len - len / 3));
            }
            assert_bytes(&segments.read(), &payload(1, len / 3));
            assert_bytes(&cursor.read(), &payload(1, len / 3));
        }
    }
}

#[apply(in_real_time)]
fn the_progress_thread_never_runs_a_cursor_that_forbids_it(on: Fabric) {
    let [a, b] = on.nodes_with(|builder| builder.auto_progress(true));
    let absence = || thread::sleep(Duration::from_millis(10));
    // The last is more than the engine buffers for a cursor that has to wait.
    for len in SIZES.into_iter().chain([5 * LARGE]) {
        let bytes = payload(len, len);
        let (from, to) = (Streamed::new(&a, &bytes, false), Streamed::new(&b, &blank(len), false));
        let ops = [recv_into(&b, to.buffer()), send_from(&a, &b, from.buffer())];
        for node in [&a, &b, &a] {
            absence();
            node.step();
        }
        all_ok(&ops);
        assert_bytes(&from.read(), &bytes);
        assert_bytes(&to.read(), &bytes);
    }
}

#[apply(over_real_links)]
fn the_progress_thread_runs_a_cursor_that_allows_it(on: Fabric) {
    let [a, b] = on.nodes();
    let from = Streamed::new(&a, &payload(1, LARGE), true);
    let sent = send_from(&a, &b, from.buffer());
    a.pause(true);
    b.recv(ANY, LARGE).holds(&payload(1, LARGE));
    a.pause(false);
    sent.ok();
    assert_eq!(from.read().len(), LARGE);
}

#[apply(everywhere)]
fn puts_and_gets_take_segments_and_cursors(on: Fabric) {
    let [a, b] = on.nodes();
    for (backing, len) in BACKINGS.into_iter().flat_map(|backing| SIZES.map(|len| (backing, len))) {
        let window = b.window(backing, READ_WRITE, &blank(len + 1));
        let (target, how) = (a.target(&window, 1), Options::default());
        let put = |from| a.post(&[], how, |at, _, how| unsafe { at.put(target, from, how) }).0.ok();
        let get = |to| a.post(&[], how, |at, _, how| unsafe { at.get(target, to, how) }).0.ok();

        let to = Streamed::new(&a, &blank(len), true);
        put(Scattered::new(&a, &payload(1, len), 5).buffer());
        get(to.buffer());
        assert_bytes(&to.read(), &payload(1, len));

        let (from, to) =
            (Streamed::new(&a, &payload(2, len), true), Scattered::new(&a, &blank(len), 3));
        put(from.buffer());
        get(to.buffer());
        for bytes in [&from.read(), &to.read(), &window.read()[1..]] {
            assert_bytes(bytes, &payload(2, len));
        }
        let tied = Streamed::new(&a, &blank(len), false).buffer();
        assert_eq!(refusal(unsafe { a.endpoint.get(target, tied, how) }), ErrorKind::Invalid);
    }
}

#[apply(over_real_links)]
fn a_waiting_cursor_still_gets_the_message_of_a_sender_that_has_left(on: Fabric) {
    for (len, inserted) in [(8, true), (8, false), (70_001, false)] {
        let [a, b] = on.nodes_with(|builder| builder.auto_progress(true));
        if inserted {
            b.peer(&a);
        }
        let to = Streamed::new(&b, &blank(len), false);
        let received = recv_into(&b, to.buffer());
        b.pause(true);
        a.send_at(&b, Level::Match, &payload(1, len)).ok();
        a.endpoint.close();
        thread::sleep(Duration::from_millis(30));
        b.pause(false);
        received.ok();
        assert_bytes(&to.read(), &payload(1, len));
    }
}

#[apply(over_real_links)]
fn a_sleeping_caller_is_woken_to_run_its_cursor(on: Fabric) {
    const LONG: usize = 5 * LARGE;
    let [a, b] = on.nodes();
    let (other, back) = (&b.endpoint, b.peer(&a));
    let from = Streamed::new(&a, &payload(1, LONG), false);
    let to = Streamed::new(&a, &blank(LONG), false);
    let nap = || thread::sleep(Duration::from_millis(30));
    thread::scope(|scope| {
        scope.spawn(|| {
            nap();
            let bytes = recv_blocking(other, ANY, LONG);
            nap();
            send_blocking(other, back, &bytes);
        });
        send_from(&a, &b, from.buffer());
        assert_eq!(await_entry(&a.endpoint).error, None);
        recv_into(&a, to.buffer());
        assert_eq!(await_entry(&a.endpoint).error, None);
    });
    assert_bytes(&to.read(), &from.read());
}
