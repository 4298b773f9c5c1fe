//! Checks the shared-memory ring, its payload arena and the doorbell under loom, which explores
//! their interleavings and weak-memory outcomes. These are the provider's own source files.
#![allow(dead_code)]

#[path = "../src/provider/shm/arena.rs"]
mod arena;
#[path = "../src/provider/shm/doorbell.rs"]
mod doorbell;
#[path = "../src/provider/shm/ring.rs"]
mod ring;

mod sync {
    pub use loom::{
        cell::UnsafeCell,
        sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence},
    };
}

use loom::{sync::Arc, thread};

use self::{
    arena::Arena,
    doorbell::Doorbell,
    ring::{Reader, Ring, Writer},
    sync::UnsafeCell,
};

/// Explores every execution with up to three preemptions.
fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(scenario);
}

fn push<T, const N: usize>(writer: &mut Writer, ring: &Ring<T, N>, value: T) {
    while writer.free(ring) == 0 && !writer.refresh(ring) {
        thread::yield_now();
    }
    // SAFETY: each test has one writer, and a cell is free.
    unsafe { writer.push(ring, |cell| cell.write(value)) }
}

fn pop<T: Copy, const N: usize>(
    reader: &mut Reader,
    ring: &Ring<T, N>,
    read: impl FnOnce(T) -> bool,
) {
    while !reader.is_ready(ring) {
        thread::yield_now();
    }
    // SAFETY: each test has one reader, and the ring is ready.
    let urgent = unsafe { reader.read(ring, |cell| read(*cell)) };
    reader.advance(ring, urgent);
}

#[test]
fn cells_arrive_once_and_in_order_over_several_laps() {
    model(|| {
        let ring = Arc::new(Ring::<u32, 2>::default());
        let writing = thread::spawn({
            let (ring, mut writer) = (ring.clone(), Writer::default());
            move || (1..=5).for_each(|value| push(&mut writer, &ring, value))
        });
        let mut reader = Reader::default();
        for expected in 1..=5 {
            pop(&mut reader, &ring, |value| {
                assert_eq!(value, expected);
                false
            });
        }
        writing.join().unwrap();
        assert!(!reader.is_ready(&ring));
    });
}

#[test]
fn a_body_is_whole_when_named_and_untouched_until_returned() {
    const LINE: usize = 64;
    const LINES: [usize; 4] = [1, 1, 2, 1];
    model(|| {
        let shared = Arc::new((Ring::<usize, 4>::default(), [(); 2].map(|()| UnsafeCell::new(0))));
        let writing = thread::spawn({
            let (shared, mut writer, mut arena) =
                (shared.clone(), Writer::default(), Arena::new(2 * LINE));
            move || {
                let (ring, area) = &*shared;
                for (stamp, lines) in LINES.into_iter().enumerate() {
                    let first = loop {
                        if let Some(offset) = arena.take(writer.position(), lines * LINE) {
                            break offset / LINE;
                        }
                        thread::yield_now();
                        writer.refresh(ring);
                        arena.reclaim(|cell| writer.has_passed(cell));
                    };
                    for line in &area[first..first + lines] {
                        // SAFETY: loom checks that the reader is done with it.
                        line.with_mut(|line| unsafe { *line = stamp });
                    }
                    push(&mut writer, ring, first);
                }
            }
        });
        let ((ring, area), mut reader) = (&*shared, Reader::default());
        for (stamp, lines) in LINES.into_iter().enumerate() {
            pop(&mut reader, ring, |first| {
                for line in &area[first..first + lines] {
                    // SAFETY: loom checks that the writer is done with it.
                    assert_eq!(line.with(|line| unsafe { *line }), stamp);
                }
                true
            });
        }
        writing.join().unwrap();
    });
}

#[test]
fn a_reader_that_falls_asleep_has_seen_the_frame_or_is_woken() {
    model(|| {
        let shared = Arc::new((Ring::<u32, 2>::default(), Doorbell::default()));
        let writing = thread::spawn({
            let shared = shared.clone();
            move || {
                push(&mut Writer::default(), &shared.0, 7);
                shared.1.ring(3)
            }
        });
        let (ring, doorbell) = &*shared;
        let slept = doorbell.fall_asleep();
        if !slept {
            assert_eq!(doorbell.answer(), 1 << 3);
            assert!(Reader::default().is_ready(ring));
        }
        let wakes = writing.join().unwrap();
        assert!(wakes || !slept);
    });
}
