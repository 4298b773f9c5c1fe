//! The queues against a naive model of two lists, and their cost by counting.

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use super::{unexpected::MAX_VIEWS, *};
use crate::Tag;

#[derive(Clone, Debug)]
enum Step {
    Arrive(Envelope),
    Receive(Pattern),
    Peek(Pattern),
    /// Removes a receive from anywhere in its queue.
    Cancel(usize),
    /// Removes a message from anywhere in its queue.
    Drop(usize),
}

/// The matching rule, bit by bit as it is specified.
fn fits(pattern: &Pattern, envelope: &Envelope) -> bool {
    let bit = |word: u64, position: u32| word >> position & 1;
    pattern.group == envelope.group
        && [ANY_SOURCE, envelope.source].contains(&pattern.source)
        && (0..64)
            .all(|n| bit(pattern.ignore, n) == 1 || bit(pattern.tag, n) == bit(envelope.tag, n))
}

/// The queues, each beside a plain list of (index, key, value).
#[derive(Default)]
struct Pair {
    posted: Posted<usize>,
    unexpected: Unexpected<usize>,
    receives: Vec<(u32, Pattern, usize)>,
    messages: Vec<(u32, Envelope, usize)>,
}

impl Pair {
    fn step(&mut self, step: &Step, value: usize) {
        match *step {
            Step::Arrive(envelope) => {
                let position = self.receives.iter().position(|(_, p, _)| fits(p, &envelope));
                assert_eq!(self.posted.find(&envelope), position.map(|n| self.receives[n].0));
                match position {
                    Some(position) => self.remove_receive(position),
                    None => {
                        let index = self.unexpected.push(envelope, value);
                        self.messages.push((index, envelope, value));
                    }
                }
            }
            Step::Receive(pattern) => match self.peek(&pattern) {
                Some(position) => self.remove_message(position),
                None => self.receives.push((self.posted.push(pattern, value), pattern, value)),
            },
            Step::Peek(pattern) => _ = self.peek(&pattern),
            Step::Cancel(n) if !self.posted.is_empty() => {
                self.remove_receive(n % self.receives.len());
            }
            Step::Drop(n) if self.unexpected.len() > 0 => {
                self.remove_message(n % self.messages.len());
            }
            Step::Cancel(_) | Step::Drop(_) => {}
        }
        assert_eq!(self.posted.len(), self.receives.len());
        assert_eq!(self.unexpected.len(), self.messages.len());
    }

    fn peek(&mut self, pattern: &Pattern) -> Option<usize> {
        let position = self.messages.iter().position(|(_, e, _)| fits(pattern, e));
        assert_eq!(self.unexpected.find(pattern), position.map(|n| self.messages[n].0));
        position
    }

    fn remove_receive(&mut self, position: usize) {
        let (index, pattern, mut value) = self.receives.remove(position);
        assert_eq!(self.posted.get_mut(index), Some(&mut value));
        assert_eq!(self.posted.remove(index), (pattern, value));
        assert_eq!(self.posted.get_mut(index), None);
    }

    fn remove_message(&mut self, position: usize) {
        let (index, envelope, value) = self.messages.remove(position);
        assert_eq!(self.unexpected.get(index), Some((&envelope, &value)));
        assert_eq!(self.unexpected.remove(index), (envelope, value));
        assert_eq!(self.unexpected.get_mut(index), None);
    }
}

fn agrees_with_model(phases: Vec<Vec<Step>>) {
    let mut pair = Pair::default();
    for (value, step) in phases.iter().flatten().enumerate() {
        pair.step(step, value);
    }
    assert!(pair.posted.iter().map(|(i, p, v)| (i, *p, *v)).eq(pair.receives));
    assert!(pair.unexpected.iter().map(|(i, e, v)| (i, *e, *v)).eq(pair.messages));
}

/// Phases that lean towards arrivals, receives or neither, so that both queues get deep and drain.
fn phases(tags: Vec<u64>, masks: Vec<u64>, any_source: bool) -> BoxedStrategy<Vec<Vec<Step>>> {
    let envelope = (0..3u32, 0..2u32, select(tags)).prop_map(|(source, group, tag)| Envelope {
        source,
        group,
        tag,
    });
    let pattern = (envelope.clone(), select(masks), 0..3).prop_map(move |(e, ignore, die)| {
        let source = if any_source && die == 0 { ANY_SOURCE } else { e.source };
        Pattern { source, group: e.group, tag: e.tag, ignore }
    });
    let phase = |arrivals: u32, receives: u32| {
        let step = prop_oneof![
            arrivals => envelope.clone().prop_map(Step::Arrive),
            receives => pattern.clone().prop_map(Step::Receive),
            3 => pattern.clone().prop_map(Step::Peek),
            1 => any::<usize>().prop_map(Step::Cancel),
            1 => any::<usize>().prop_map(Step::Drop),
        ];
        vec(step, 0..120)
    };
    vec(prop_oneof![phase(16, 1), phase(1, 16), phase(8, 8)], 1..8).boxed()
}

fn bits_phases() -> BoxedStrategy<Vec<Vec<Step>>> {
    // Over both ends of the word, and with more classes than keep an index.
    let word = |n: u64| n.rotate_right(2);
    let masks = (0..MAX_VIEWS as u64).map(word).chain([u64::MAX]);
    phases((0..32).map(word).collect(), masks.collect(), true)
}

fn mpi_phases() -> BoxedStrategy<Vec<Vec<Step>>> {
    let tags = [0, 1, 2, i32::MAX, -1, -7].map(|tag| Tag::mpi(tag).value());
    let (tag, payload) = (Tag::MPI_TAG_FIELD, Tag::MPI_PAYLOAD_FIELD);
    phases(tags.to_vec(), vec![0, 0, 0, tag, payload, tag | payload], true)
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn bits_tags_match_as_in_the_model(phases in bits_phases()) {
        agrees_with_model(phases);
    }

    #[test]
    fn mpi_tags_match_as_in_the_model(phases in mpi_phases()) {
        agrees_with_model(phases);
    }

    #[test]
    fn ccl_tags_match_as_in_the_model(phases in phases(vec![0, 1, 1 << 63, !0], vec![0], false)) {
        agrees_with_model(phases);
    }
}

/// Node visits per message in each queue, held at `depth` while messages match out of order.
fn visits_per_message(depth: u64, envelope: fn(u64) -> Envelope) -> [usize; 2] {
    let pattern = |n: u64| {
        let Envelope { source, group, tag } = envelope(n);
        let any_source = n % 2 == 1 && source == 0;
        let source = if any_source { ANY_SOURCE } else { source };
        Pattern { source, group, tag, ignore: (n & 2) << 62 }
    };
    let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
    for n in 0..depth {
        posted.push(pattern(n), n);
        unexpected.push(envelope(n), n);
    }
    let rounds = 2 * depth;
    for n in (0..rounds).map(|n| n * 2_654_435_761 % depth) {
        let index = posted.find(&envelope(n)).unwrap();
        assert_eq!(posted.remove(index).1, n);
        posted.push(pattern(n), n);
        let index = unexpected.find(&pattern(n)).unwrap();
        assert_eq!(unexpected.remove(index).1, n);
        unexpected.push(envelope(n), n);
        // Misses are what walk a naive list from end to end.
        assert_eq!(posted.find(&envelope(depth + n)), None);
        assert_eq!(unexpected.find(&pattern(depth + (n & !1))), None);
    }
    assert_eq!([posted.list.slots(), unexpected.list.slots()], [depth as usize; 2]);
    [posted.list.visits.get(), unexpected.list.visits.get()].map(|sum| sum / rounds as usize)
}

#[test]
fn work_does_not_grow_with_depth() {
    let shapes: [fn(u64) -> Envelope; 4] = [
        |n| Envelope { source: 0, group: 0, tag: n },
        |n| Envelope { source: 0, group: 0, tag: n << 44 },
        |n| Envelope { source: 0, group: n as u32, tag: 0 },
        |n| Envelope { source: n as u32 + 1, group: 0, tag: 0 },
    ];
    for shape in shapes {
        let (shallow, deep) = (visits_per_message(64, shape), visits_per_message(8192, shape));
        for (shallow, deep) in shallow.into_iter().zip(deep) {
            assert!(deep <= shallow + 2 && deep < 32, "{shallow} visits grew to {deep}");
        }
    }
}

#[test]
fn indices_out_of_range_are_vacant() {
    for index in [0, 7, u32::MAX] {
        assert_eq!(Posted::<u8>::default().get_mut(index), None);
        assert_eq!(Unexpected::<u8>::default().get(index), None);
    }
}
