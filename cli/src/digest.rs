//! Short names for contents. `build.rs` shares this file.

use std::hash::{DefaultHasher, Hash, Hasher};

pub fn digest(contents: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    contents.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
