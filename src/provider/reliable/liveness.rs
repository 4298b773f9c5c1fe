//! Peers that do not answer: asking again, ever more slowly, and when to give one up.
//!
//! Silence alone never ends a link, as the peer may be stopped in a debugger. Only the host's
//! testimony does.

use super::{
    Carrier, Host, Reliable,
    host::{Micros, Testimony},
    wire,
};
use crate::{
    error::{Error, ErrorKind},
    provider::contract::{LinkIndex, Sink},
};

/// After this much silence the host is asked about the peer of a link, or of a dial.
const SUSPICIOUS: Micros = 500_000;
const SUSPICIOUS_DIAL: Micros = 100_000;
/// The longest pause, until the silence is long and after.
const PAUSES: [Micros; 2] = [100_000, 500_000];
const LONG: Micros = 1_500_000;

impl<C: Carrier, H: Host> Reliable<C, H> {
    /// Acts on a link's alarm. Returns whether the link went down.
    pub(super) fn on_alarm(&mut self, index: LinkIndex, sink: &mut impl Sink) -> bool {
        let now = self.links.now;
        let busy = self.links.busy(index);
        if busy.vigil.as_ref().is_some_and(|vigil| vigil.due <= now) {
            if let Some(why) = self.judge(index, sink) {
                self.bury(index, &why, sink);
                return true;
            }
            self.ask_again(index);
        }
        if self.links.busy(index).ack_at.is_some_and(|at| at <= now) {
            self.links.list(index);
        } else {
            self.links.settle(index);
        }
        false
    }

    fn ask_again(&mut self, index: LinkIndex) {
        let (now, window) = (self.links.now, self.window());
        let link = &mut self.links[index];
        let patience = link.patience();
        let Some(busy) = &mut link.busy else { return };
        let Some(vigil) = &mut busy.vigil else { return };
        vigil.asked = vigil.asked.saturating_add(1);
        let longest = PAUSES[usize::from(vigil.silence >= LONG)].max(patience);
        vigil.pause = (patience << vigil.asked.min(16)).min(longest);
        vigil.due = now + vigil.pause;
        if busy.dial.is_some() {
            return self.repeat_dial(index);
        }
        link.counts.turn = link.counts.turn.wrapping_add(1);
        busy.outgoing.on_ping(link.counts.turn, now);
        link.acknowledge(wire::PING, window, &mut self.carrier);
    }

    /// Why to give the peer up, if it has come to that.
    fn judge(&mut self, index: LinkIndex, sink: &impl Sink) -> Option<String> {
        let link = &mut self.links[index];
        let busy = link.busy.as_mut()?;
        let vigil = busy.vigil.as_mut()?;
        vigil.silence += vigil.pause;
        let timeout = self.timeout.as_micros() as Micros;
        if vigil.fruitless >= timeout {
            return Some(format!(
                "it gets short datagrams but none of up to {} bytes (give every interface on the \
                 way the same MTU)",
                link.path.packet() + wire::HEAD
            ));
        }
        if let Some(dial) = busy.dial.as_ref().filter(|_| link.place.is_none()) {
            let places = self.carrier.places(&dial.to).len();
            if places == 0 {
                return Some(
                    "no interface in use here leads to it (check TAGWIRE_IFACE on both sides)"
                        .into(),
                );
            } else if let Some(why) = dial.refusal.filter(|_| places == 1 || vigil.silence >= LONG)
            {
                return Some(why.explain());
            }
        }
        let peer = match &busy.dial {
            Some(dial) if vigil.silence >= SUSPICIOUS_DIAL => &dial.to,
            None if vigil.silence >= SUSPICIOUS => sink.address(link.slot)?,
            _ => return None,
        };
        vigil.inquired = true;
        match self.host.inquire(index, peer) {
            Testimony::Gone(why) => return Some(why),
            // That takes two inquiries.
            Testimony::Running => vigil.ran += 2 * vigil.pause,
            Testimony::Patience => {}
        }
        (vigil.ran >= timeout).then(|| {
            format!(
                "it is running, but has answered no datagram for {:?} (if a firewall drops them, \
                 open TAGWIRE_PORTS in it)",
                self.timeout
            )
        })
    }

    /// The end of a link or a dial in words.
    pub(super) fn obituary(&mut self, index: LinkIndex, why: &str) -> String {
        let link = &self.links[index];
        let places = match (link.place, link.busy.as_ref().and_then(|busy| busy.dial.as_ref())) {
            (None, Some(dial)) => self.carrier.places(&dial.to),
            (place, _) => place.into_iter().collect(),
        };
        let places: Vec<_> = places.iter().map(|place| format!(" at {place}")).collect();
        let (name, places) = (C::NAME, places.join(" or"));
        match link.is_up() {
            true => format!("the {name} peer{places} is lost: {why}"),
            false => format!("cannot reach the {name} peer{places}: {why}"),
        }
    }

    #[cold]
    pub(super) fn bury(&mut self, index: LinkIndex, why: &str, sink: &mut impl Sink) {
        let why = Error::new(ErrorKind::PeerLost, self.obituary(index, why));
        self.take_down(index, why, sink);
    }

    pub(super) fn take_down(&mut self, index: LinkIndex, why: Error, sink: &mut impl Sink) {
        self.hang_up(index);
        sink.down(index, self.links[index].slot, why);
    }

    /// If this is lost, the peer's next packet gets the same answer.
    pub(super) fn hang_up(&mut self, index: LinkIndex) {
        if let Some(place) = self.links[index].place {
            self.disown(place, self.links[index].key);
        }
        self.host.dismiss(index);
        self.links.silence(index);
    }
}
