use proptest::{prelude::*, test_runner::RngSeed};

use super::{server::nth_host, *};
use crate::ErrorKind;

fn full() -> Address {
    let ips = ["127.0.0.1/8", "10.1.2.3/16", "fd00::2/128"].map(|ip| ip.parse().unwrap());
    Address::random().unwrap().with_host(7).with_port(Some(7), 4000, &ips, Offers::TCP)
}

#[test]
fn survives_bytes_padding_and_text() {
    for address in [Address::random().unwrap(), full()] {
        let mut bytes = address.to_bytes();
        assert_eq!(Address::from_bytes(&bytes).unwrap(), address);
        bytes.resize(Address::MAX_BYTES, 0);
        assert_eq!(Address::from_bytes(&bytes).unwrap(), address);
        let text = address.to_string();
        assert!(text.chars().all(|c| c.is_ascii_alphanumeric() || ":-_".contains(c)));
        assert_eq!(format!(" {text}\r\n").parse::<Address>().unwrap(), address);
    }
}

#[test]
fn any_truncation_is_refused() {
    let text = full().to_string();
    for len in 0..text.len() {
        assert_eq!(text[..len].parse::<Address>().unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn unknown_sections_are_skipped_and_other_versions_refused() {
    let address = full();
    let mut bytes = address.to_bytes();
    bytes.extend([200, 2, 1, 1]);
    bytes[25] += 4;
    assert_eq!(Address::from_bytes(&bytes).unwrap(), address);
    bytes[0] = 9;
    assert!(Address::from_bytes(&bytes).unwrap_err().to_string().contains("same version"));
}

#[test]
fn stays_small_on_a_host_with_many_interfaces() {
    assert_eq!(size_of::<Address>(), 40);
    for pattern in ["10.0.0.N/8", "fd00::N/64"] {
        let ips: Vec<IpNet> =
            (1..50).map(|n| pattern.replace('N', &n.to_string()).parse().unwrap()).collect();
        let address = full().with_port(None, 1, &ips, Offers::TCP);
        assert!(address.to_bytes().len() <= Address::MAX_BYTES);
        assert_eq!(address.ips()[..4], ips[..4]);
    }
}

#[test]
fn debug_does_not_depend_on_the_token() {
    let address = full();
    let other = Address { token: [0; 16], ..address.clone() };
    assert_eq!(format!("{address:?}"), format!("{other:?}"));
}

#[test]
fn only_an_offer_of_shm_gives_a_host() {
    let address = Address::random().unwrap().with_port(Some(7), 1, &[], Offers::TCP);
    assert_eq!((address.host(), address.location()), (None, Some(7)));
    assert_eq!(address.with_host(7).host(), Some(7));
}

#[test]
fn interning_shares_hosts_and_forgets_departed_ones() {
    let mut interner = Interner::default();
    let (first, second) = (interner.intern(&full()), interner.intern(&full()));
    assert!(Arc::ptr_eq(&first.site, &second.site));
    for host in 0..1000 {
        interner.intern(&full().with_host(host));
    }
    assert!(interner.0.len() < 16);
}

#[test]
fn a_server_is_named_by_place_and_secret() {
    let server = |place, secret: &str| Address::server(place, secret.as_bytes());
    let address = server("127.0.0.1:70", "a").unwrap();
    assert_eq!(address, server(" localhost:70\n", "a").unwrap());
    assert_eq!(address.place(), "127.0.0.1:70".parse().ok());
    for (place, secret) in [("127.0.0.1:71", "a"), ("[::1]:70", "a"), ("127.0.0.1:70", "b")] {
        assert_ne!(address.id(), server(place, secret).unwrap().id());
    }
    for (place, secret) in
        [("127.0.0.1", "a"), ("0.0.0.0:1", "a"), ("[::1]:0", "a"), ("[::1]:1", "")]
    {
        assert_eq!(server(place, secret).unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn ranges_count_ports_fastest() {
    let range = Address::range("10.0.0.255", 2, 65534, 2, b"s").unwrap();
    let places: Vec<_> = range.iter().map(|a| a.place().unwrap().to_string()).collect();
    assert_eq!(
        places,
        ["10.0.0.255:65534", "10.0.0.255:65535", "10.0.1.0:65534", "10.0.1.0:65535"]
    );
    assert!(Address::range("10.0.0.1", 1, 65535, 2, b"s").is_err());
    assert!(Address::range("10.0.0.1", usize::MAX, 1, 2, b"s").is_err());
    assert!(Address::range("255.255.255.255", 2, 1, 1, b"s").is_err());
}

#[test]
fn host_names_count_up_and_keep_their_padding() {
    for (first, second) in
        [("n009", "n010"), ("n9", "n10"), ("r1n01.site2", "r1n02.site2"), ("[fd00::f]", "fd00::10")]
    {
        assert_eq!(nth_host(first, 1).unwrap(), second);
    }
    assert!(nth_host("login", 1).unwrap_err().to_string().contains("ends in a number"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damaged_bytes_are_refused_or_read_consistently(edits: [(prop::sample::Index, u8); 2]) {
        let mut bytes = full().to_bytes();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(address) = Address::from_bytes(&bytes) {
            prop_assert_eq!(Address::from_bytes(&address.to_bytes()).unwrap(), address);
        }
    }
}

#[test]
fn rdma_places_survive_encoding_and_displace_the_last_ips() {
    let ips: Vec<_> = (1..20).map(|n| format!("10.0.{n}.1/24").parse().unwrap()).collect();
    for gid in ["::", "::ffff:10.9.0.1", "fe80::1"] {
        let port = FabricPort { lid: 7, gid: gid.parse::<std::net::Ipv6Addr>().unwrap().octets() };
        let offers = Offers::all() - Offers::OFI;
        let address = Address::random().unwrap().with_port(Some(1), 9, &ips, offers);
        let bytes = address.with_verbs(10).with_verbs_ud(port, 0xAB_CDEF).to_bytes();
        assert!(bytes.len() <= Address::MAX_BYTES);
        let read = Address::from_bytes(&bytes).unwrap();
        assert!(read.verbs_ud() == Some((port, 0xAB_CDEF)));
        assert_eq!((read.verbs_port(), read.ips()[0]), (Some(10), ips[0]));
    }
}

#[test]
fn a_short_field_keeps_the_ips_that_fit() {
    let ips =
        ["10.0.0.1/8", "fd00::1/64", "10.0.0.2/8", "10.0.0.3/8"].map(|ip| ip.parse().unwrap());
    let address = Address::random().unwrap().with_port(Some(1), 7000, &ips, Offers::all());
    assert_eq!(Address::from_bytes(&address.to_field::<124>().unwrap()).unwrap(), address);
    let short = Address::from_bytes(&address.to_field::<55>().unwrap()).unwrap();
    assert_eq!((short.id(), short.ips()), (address.id(), &[ips[0], ips[2]][..]));
    assert_eq!(address.to_field::<44>().unwrap_err().kind(), crate::ErrorKind::TooLarge);
}
