//! Interrupts one statement of a read, and lets the rest go on.

use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs `work`, whose statements are interrupted once `limit` has passed.
pub(crate) fn within<T>(limit: Duration, work: impl FnOnce() -> T) -> T {
    DEADLINE.set(Some(Instant::now() + limit));
    let result = work();
    DEADLINE.set(None);
    result
}

/// What a connection's progress handler asks.
pub(super) fn has_passed() -> bool {
    DEADLINE.get().is_some_and(|deadline| Instant::now() > deadline)
}
