//! The PMI-1 wire protocol, which MPICH's mpiexec and `srun --mpi=pmi2` both serve.
//!
//! Requests and replies are lines of `key=value` words, and the launcher keeps a store of keys.

use super::{
    Place,
    detect::{parsed, variable},
    wire::{Deadline, MAX_VALUE, Wire},
};
use crate::error::{Error, ErrorKind, Result};

/// Bytes in one stored piece. In hex, with its request, it fits the protocol's 1024-byte lines.
const PIECE: usize = 320;

pub(super) fn all_gather(place: Place, value: &[u8], deadline: Deadline) -> Result<Vec<Vec<u8>>> {
    exchange(Wire::inherit(parsed("PMI_FD")?, "the launcher (PMI_FD)", deadline)?.0, place, value)
}

pub(super) fn exchange(wire: Wire, place: Place, value: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut pmi = Pmi(wire);
    pmi.call("cmd=init pmi_version=1 pmi_subversion=1", "cmd")?;
    let store = pmi.call("cmd=get_my_kvsname", "kvsname")?;
    // A piece shorter than PIECE, if only an empty one, ends a value. The x keeps it a word.
    for index in 0..=value.len() / PIECE {
        let piece = hex::encode(&value[index * PIECE..value.len().min((index + 1) * PIECE)]);
        let key = key(place.rank, index);
        pmi.call(&format!("cmd=put kvsname={store} key={key} value=x{piece}"), "cmd")?;
    }
    pmi.call("cmd=barrier_in", "cmd")?;
    let values = (0..place.size).map(|rank| pmi.get(&store, rank)).collect::<Result<_>>()?;
    pmi.call("cmd=finalize", "cmd")?;
    Ok(values)
}

pub(super) fn start() -> Result<Place> {
    if variable("PMI_FD").is_none() {
        let advice = "the launcher offers PMI but not on PMI_FD: start MPICH's mpiexec without \
                      -pmi-port, or use the launcher's PMIx mode";
        return Err(Error::new(ErrorKind::Unsupported, advice));
    }
    Place::from_variables("PMI_RANK", "PMI_SIZE")
}

fn key(rank: usize, piece: usize) -> String {
    format!("tagwire-{rank}-{piece}")
}

struct Pmi(Wire);

impl Pmi {
    /// Makes a request and returns the field `wanted` of its reply.
    fn call(&mut self, request: &str, wanted: &str) -> Result<String> {
        self.0.write(format!("{request}\n").as_bytes())?;
        let reply = self.0.read_line()?;
        let field = |name| reply.split(' ').find_map(|w| w.strip_prefix(name)?.strip_prefix('='));
        match (field("rc"), field(wanted)) {
            (None | Some("0"), Some(value)) => Ok(value.to_owned()),
            _ => Err(self.0.unexpected(&reply)),
        }
    }

    fn get(&mut self, store: &str, rank: usize) -> Result<Vec<u8>> {
        let mut value = Vec::new();
        for index in 0..=MAX_VALUE / PIECE {
            let request = format!("cmd=get kvsname={store} key={}", key(rank, index));
            let text = self.call(&request, "value")?;
            let piece = text.strip_prefix('x').and_then(|digits| hex::decode(digits).ok());
            let piece = piece.ok_or_else(|| self.0.unexpected(&text))?;
            value.extend_from_slice(&piece);
            if piece.len() < PIECE {
                break;
            }
        }
        Ok(value)
    }
}
