//! What one read asks for beyond its cache's promise.

use std::sync::Arc;
use std::time::Duration;

use super::nesting::Scope;
use crate::backend::Position;
use crate::{Part, Token};

#[derive(Debug, Clone)]
pub(crate) struct ReadOptions {
    /// The most staleness that it takes. Zero is strict.
    pub(crate) bound: Duration,
    /// The place in the log that its tokens name.
    pub(crate) after: Option<Box<Position>>,
    pub(crate) bypass: bool,
    pub(crate) viewer: Option<Part>,
    /// The value goes to nobody, so no guard is asked.
    pub(crate) unguarded: bool,
    /// The loader that reads through its `Load`.
    pub(crate) parent: Option<Arc<Scope>>,
}

impl ReadOptions {
    pub(crate) const NONE: Self = Self::within(Duration::MAX);
    pub(crate) const STRICT: Self = Self::within(Duration::ZERO);

    const fn within(bound: Duration) -> Self {
        Self { bound, after: None, bypass: false, viewer: None, unguarded: false, parent: None }
    }

    /// Whether the read asks for no more freshness than its cache promises.
    pub(super) fn is_plain(&self) -> bool {
        self.bound == Duration::MAX && self.after.is_none() && !self.bypass
    }

    /// Makes the read reflect `token`, as well as the tokens that it already has.
    pub(crate) fn add_token(&mut self, token: Token) {
        // No node reaches this position, so a garbled token, or two of different epochs, cost a barrier.
        let unreachable = Position { horizon: u64::MAX, ..Position::default() };
        let later = |after: Position| match self.after.take() {
            Some(before) if before.reaches(&after) => Some(*before),
            Some(before) if !after.reaches(&before) => None,
            _ => Some(after),
        };
        let after = token.into_claim().map(|claim| claim.stamp.position).and_then(later);
        self.after = Some(Box::new(after.unwrap_or(unreachable)));
    }
}
