//! An endpoint on the simulated network, and an admitted peer that sends it any frames at all.

mod frames;
mod owner;
mod rogue;

use arbitrary::Arbitrary;

use self::{
    frames::Frame,
    owner::{Call, Owner},
    rogue::Rogue,
};
use crate::{fuzz::Steps, sim::Network};

#[derive(Arbitrary)]
pub struct Script {
    seed: u8,
    /// Two routes make lanes keep their frames, and rails make them stripe.
    two_routes: bool,
    rails: bool,
    steps: Steps<Step>,
}

#[derive(Arbitrary)]
enum Step {
    /// A frame that is delivered before the next step.
    Tell(Frame),
    /// A call, and a frame that may answer it.
    Exchange(Call, Frame),
    /// A frame that may still be on its way at the next step.
    Send(Frame),
    Call(Call),
    Dial {
        route: bool,
    },
    HangUp {
        link: u8,
    },
    /// Polls of the endpoint, with or without the peer reading.
    Poll {
        rounds: u8,
        reading: bool,
    },
    Settle,
}

impl Script {
    pub fn play(self) {
        let network = Network::new(self.seed.into());
        network.set_routes(1 + usize::from(self.two_routes));
        if self.two_routes && self.rails {
            network.stripe();
        }
        let mut rogue = Rogue::new(network.host());
        let bystander = Rogue::new(network.host());
        let mut owner = Owner::new(network.host(), &rogue.address, &bystander.address);
        let settle = |owner: &mut Owner, rogue: &mut Rogue| {
            for _ in 0..2 {
                network.pass_time(200);
                owner.poll();
                network.pass_time(200);
                rogue.poll();
            }
        };
        rogue.knows.keys = owner.given_keys();
        for step in self.steps.0 {
            if !rogue.is_linked() {
                rogue.dial(owner.address(), 0);
                settle(&mut owner, &mut rogue);
                rogue.greet();
            }
            match step {
                Step::Tell(frame) => {
                    rogue.send(&frame);
                    settle(&mut owner, &mut rogue);
                }
                Step::Exchange(call, frame) => {
                    owner.call(call);
                    settle(&mut owner, &mut rogue);
                    rogue.send(&frame);
                    settle(&mut owner, &mut rogue);
                }
                Step::Send(frame) => rogue.send(&frame),
                Step::Call(call) => owner.call(call),
                Step::Dial { route } => {
                    rogue.dial(owner.address(), usize::from(route && self.two_routes));
                }
                Step::HangUp { link } => rogue.hang_up(link),
                Step::Poll { rounds, reading } => (0..rounds % 8).for_each(|_| {
                    network.pass_time(16);
                    owner.poll();
                    if reading {
                        rogue.poll();
                    }
                }),
                Step::Settle => settle(&mut owner, &mut rogue),
            }
        }
        settle(&mut owner, &mut rogue);
        owner.finish();
    }
}
