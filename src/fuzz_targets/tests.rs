//! Every target on seeded noise, and on the inputs in `fuzz/regressions` that once broke it.

use std::{fs, path::Path};

fn exercise(name: &str, target: fn(&[u8]), rounds: u64) {
    let regressions = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/regressions").join(name);
    for file in fs::read_dir(regressions).into_iter().flatten() {
        let path = file.unwrap().path();
        println!("{}", path.display());
        target(&fs::read(path).unwrap());
    }
    for seed in 0..rounds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut input = vec![0; rng.usize(..600)];
        rng.fill(&mut input);
        println!("seed {seed}");
        target(&input);
    }
}

#[test]
fn frames() {
    exercise("frames", super::frames, 200);
}

#[test]
fn datagrams() {
    exercise("datagrams", super::datagrams, 50);
}

#[test]
fn streams() {
    exercise("streams", super::streams, 50);
}

#[cfg(target_os = "linux")]
#[test]
fn rings() {
    exercise("rings", super::rings, 50);
}

#[test]
fn joining() {
    exercise("joining", super::joining, 200);
}
