//! The short messages by which a settle asks other nodes to catch up, and they say that they have.

use crate::backend::{NodeId, Position, Registry};
use crate::runtime::{CALL, within};

/// A [`Position`] cut down to what comparing two of them takes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Place {
    pub(super) epoch: u64,
    pub(super) order: u64,
}

impl Place {
    pub(super) fn of(position: &Position) -> Self {
        Self { epoch: position.epoch, order: position.order() }
    }

    pub(super) fn reaches(self, other: Self) -> bool {
        self.epoch == other.epoch && self.order >= other.order
    }
}

/// How a node is to acknowledge.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ReplyBy {
    Signal,
    Registry,
}

#[derive(Debug, PartialEq)]
pub(super) enum Signal {
    /// Asks every member to apply the log up to this place.
    Wake(Place, ReplyBy),
    /// Says that the member has.
    Applied(NodeId, Place),
}

impl Signal {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once(' ')?;
        let mut numbers = rest.split(' ').map(|word| u64::from_str_radix(word, 16).ok());
        let mut next = || numbers.next().flatten();
        match kind {
            "wake" => {
                let place = Place { epoch: next()?, order: next()? };
                Some(Self::Wake(place, if next() == Some(1) { ReplyBy::Registry } else { ReplyBy::Signal }))
            }
            "applied" => Some(Self::Applied(NodeId(next()?), Place { epoch: next()?, order: next()? })),
            _ => None,
        }
    }

    pub(super) async fn send(self, registry: &dyn Registry) {
        let text = match self {
            Self::Wake(Place { epoch, order }, reply_by) => {
                format!("wake {epoch:x} {order:x} {}", u8::from(reply_by == ReplyBy::Registry))
            }
            Self::Applied(member, Place { epoch, order }) => format!("applied {member} {epoch:x} {order:x}"),
        };
        if let Err(error) = within(CALL, "signalling", registry.signal(&text)).await {
            tracing::debug!(%error, "a signal was lost");
        }
    }
}
