//! Tag formats and groups.

use tagwire::Format;

use crate::harness::*;

/// Whether `filter` takes a message with `tag` in `group`, which must not depend on which of the
/// two comes first.
fn takes([a, b]: &[Node; 2], filter: Filter, group: u32, tag: Tag) -> bool {
    let exact = Filter::new(tag).group(group).from(b.peer(a));
    let outcomes = [true, false].map(|posted_first| {
        let early = posted_first.then(|| b.recv(filter, 1));
        a.send_with(b, group, tag, b"x", Options::default()).ok();
        a.reach(b);
        let received = early.unwrap_or_else(|| b.recv(filter, 1));
        received.cancel();
        let taken = received.wait().error.is_none();
        let taker = if taken { received } else { b.recv(exact, 1) };
        assert_eq!(taker.holds(b"x").tag, tag);
        taken
    });
    assert_eq!(outcomes[0], outcomes[1], "{filter:?} and {tag:?}");
    outcomes[0]
}

#[apply(everywhere)]
fn bits_match_outside_the_ignore_mask(on: Fabric) {
    let pair = on.nodes();
    let values = [0, 1, 0xF0, 1 << 63, u64::MAX];
    for (sent, wanted) in values.iter().flat_map(|&sent| values.map(|wanted| (sent, wanted))) {
        for ignore in values {
            let filter = Filter::new(Tag::bits(wanted)).ignore(ignore);
            assert_eq!(takes(&pair, filter, 0, Tag::bits(sent)), (sent ^ wanted) & !ignore == 0);
        }
    }
}

#[apply(everywhere)]
fn mpi_receives_ignore_either_field_or_both(on: Fabric) {
    let pair = on.nodes();
    let tag = |id: u64, tag: u64| Tag::new(Format::Mpi, id << 32 | tag).unwrap();
    let (tags, ids) = (Tag::MPI_TAG_FIELD, Tag::MPI_PAYLOAD_FIELD);
    let sent = [tag(255, 5), tag(255, 6), tag(3, 5), tag(3, 6)];
    for (ignore, wanted) in [
        (0, [true, false, false, false]),
        (tags, [true, true, false, false]),
        (ids, [true, false, true, false]),
        (tags | ids, [true; 4]),
    ] {
        let filter = Filter::new(tag(255, 5)).ignore(ignore);
        assert_eq!(sent.map(|tag| takes(&pair, filter, 0, tag)), wanted);
    }
}

#[apply(everywhere)]
fn any_tag_takes_the_largest_mpi_tag_and_no_negative_one(on: Fabric) {
    let pair = on.nodes();
    let any_tag = Filter::new(Tag::mpi(0)).ignore(Tag::MPI_TAG_FIELD);
    assert_eq!(Tag::mpi(-7).value(), 0x1_FFFF_FFF9);
    for tag in [0, i32::MAX, -1, -7, i32::MIN] {
        assert_eq!(takes(&pair, any_tag, 0, Tag::mpi(tag)), tag >= 0);
        assert!(takes(&pair, Filter::new(Tag::mpi(tag)), 0, Tag::mpi(tag)));
    }
}

#[apply(everywhere)]
fn formats_never_match_each_other(on: Fabric) {
    let pair: [Node; 2] = on.nodes();
    let from = pair[1].peer(&pair[0]);
    let tags = [Tag::bits(0), Tag::mpi(0), Tag::ccl(0), Tag::UNTAGGED];
    let widest = [u64::MAX, Tag::MPI_TAG_FIELD | Tag::MPI_PAYLOAD_FIELD, 0, 0];
    for (wanted, ignore) in tags.into_iter().zip(widest) {
        for sent in tags {
            let filter = Filter::new(wanted).from(from).ignore(ignore);
            assert_eq!(takes(&pair, filter, 0, sent), sent == wanted);
        }
    }
}

#[apply(everywhere)]
fn illegal_masks_and_stray_bits_are_invalid(on: Fabric) {
    let [a, b] = on.nodes();
    assert_eq!(refusal(Tag::new(Format::Mpi, 1 << 40)), ErrorKind::Invalid);
    assert_eq!(refusal(Tag::new(Format::Untagged, 1)), ErrorKind::Invalid);
    for filter in [
        Filter::new(Tag::mpi(1)).ignore(0xFF),
        Filter::new(Tag::mpi(1)).ignore(u64::MAX),
        Filter::new(Tag::ccl(1)),
        Filter::new(Tag::ccl(1)).from(b.peer(&a)).ignore(1),
        Filter::new(Tag::UNTAGGED).ignore(1),
    ] {
        let posted = unsafe { b.endpoint.recv(filter, Buffer::EMPTY, Options::default()) };
        assert_eq!(refusal(posted), ErrorKind::Invalid);
        assert_eq!(refusal(b.endpoint.peek(filter)), ErrorKind::Invalid);
        assert_eq!(refusal(b.endpoint.claim(filter)), ErrorKind::Invalid);
    }
    a.reach(&b);
    b.assert_no_entries();
}

#[apply(between_endpoints)]
fn each_ccl_key_is_its_own_fifo(on: Fabric) {
    let [a, b, c] = on.nodes();
    let keys = [(&a, 0, 1), (&c, 0, 1), (&a, 1, 1), (&a, 0, 1 | 1 << 63)];
    let message = |key: usize, n: usize| payload(key * 10 + n, SIZES[6 - n]);
    let mut sent = Vec::new();
    for n in 0..4 {
        for (key, &(from, group, id)) in keys.iter().enumerate() {
            sent.push(from.send_with(
                &b,
                group,
                Tag::ccl(id),
                &message(key, n),
                Options::default(),
            ));
        }
    }
    for (key, &(from, group, id)) in keys.iter().enumerate().rev() {
        let filter = Filter::new(Tag::ccl(id)).group(group).from(b.peer(from));
        for n in 0..4 {
            b.recv(filter, SIZES[6 - n]).holds(&message(key, n));
        }
    }
    all_ok(&sent);
}

#[apply(everywhere)]
fn wildcards_never_cross_groups(on: Fabric) {
    let pair = on.nodes();
    let groups = [0, 1, 1 << 16, limits::MAX_GROUP];
    for (filter, tag) in [(ANY.ignore(u64::MAX), TAG), (Filter::new(Tag::UNTAGGED), Tag::UNTAGGED)]
    {
        for (sent, wanted) in groups.iter().flat_map(|&sent| groups.map(|wanted| (sent, wanted))) {
            assert_eq!(takes(&pair, filter.group(wanted), sent, tag), sent == wanted);
        }
    }
}
