//! What the fuzz scripts share.

mod guarded;
mod witness;

use arbitrary::{Arbitrary, Unstructured};

pub(crate) use self::{
    guarded::{Guarded, SECRET},
    witness::{Witness, numbered},
};

/// As many steps as the rest of the input holds. A `Vec` would stop at the first even byte.
pub(crate) struct Steps<T>(pub Vec<T>);

impl<'a, T: Arbitrary<'a>> Arbitrary<'a> for Steps<T> {
    fn arbitrary(input: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        let next = || (!input.is_empty()).then(|| input.arbitrary());
        std::iter::from_fn(next).collect::<Result<_, _>>().map(Self)
    }
}

/// The item that `choice` names, if there are any.
pub(crate) fn pick<T>(items: &[T], choice: u8) -> Option<&T> {
    items.get(usize::from(choice).checked_rem(items.len())?)
}

/// The same, taken out.
pub(crate) fn pluck<T>(items: &mut Vec<T>, choice: u8) -> Option<T> {
    Some(items.remove(usize::from(choice).checked_rem(items.len())?))
}
