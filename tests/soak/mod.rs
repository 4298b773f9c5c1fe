//! What needs minutes or gigabytes. `make soak` runs it, as part of the conformance suite.

/// Makes a test for each provider, which only `make soak` runs.
macro_rules! slow {
    ($(#[$doc:meta])* fn $name:ident $parameters:tt $body:block) => {
        slow!($(#[$doc])* fn $name $parameters $body shm: Shm, tcp: Tcp, udp: Udp);
    };
    ($(#[$doc:meta])* fn $name:ident $parameters:tt $body:block $($test:ident: $fabric:ident),+) => {
        $(#[$doc])*
        fn $name $parameters $body

        mod $name {$(
            #[test]
            #[ignore = "make soak runs it"]
            fn $test() {
                use crate::harness::{Fabric, PATIENCE, within};
                let path = concat!(module_path!(), "::", stringify!($test));
                within(PATIENCE * 60, path, || super::$name(Fabric::$fabric));
            }
        )+}
    };
}

mod churn;
mod growth;
mod large;
mod rank;
mod roster;
mod vitals;
