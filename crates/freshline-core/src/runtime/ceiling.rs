//! An instant that is surely not before now, for a third of what the clock costs.
//!
//! Reading the clock makes the processor finish all that came before, so one hit's wait for memory cannot
//! overlap the next one's. Reading its cycle counter does not. The counter only ever says that a thread's last
//! reading of the clock is recent: whether it runs on through a suspend, restarts or stops, going to sleep and
//! waking take far longer than [`RECENT`], and the clock is read again.

use std::cell::Cell;
use std::sync::{Once, OnceLock};

/// For how many nanoseconds a reading of the clock is used.
const RECENT: u64 = 50_000;
/// What is added to that reading: [`RECENT`], and as much again to cover the error in the counter's rate.
const SLACK: u64 = 2 * RECENT;

/// The counter, and how far it goes in [`RECENT`].
static COUNTER: OnceLock<(quanta::Clock, u64)> = OnceLock::new();

thread_local! {
    /// A count, and the ceiling that was read after it.
    static LAST: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Measures the counter's rate, on a thread of its own because that can take 0.2 s. Until then hits read the clock.
pub(crate) fn calibrate() {
    static STARTED: Once = Once::new();
    let measure = || {
        const COUNTS: u64 = 1 << 30;
        let counter = quanta::Clock::new();
        let recent = (RECENT * COUNTS).checked_div(counter.delta_as_nanos(0, COUNTS));
        COUNTER.set((counter, recent.unwrap_or(0))).ok();
    };
    STARTED.call_once(|| drop(std::thread::Builder::new().spawn(measure)));
}

/// At least what `clock` would give now, and at most [`SLACK`] more.
#[inline]
pub(crate) fn of(clock: impl FnOnce() -> u64) -> u64 {
    match COUNTER.get() {
        Some((counter, recent)) => at(counter.raw(), *recent, clock),
        None => clock(),
    }
}

#[inline]
fn at(count: u64, recent: u64, clock: impl FnOnce() -> u64) -> u64 {
    match LAST.get() {
        Some((then, ceiling)) if count.wrapping_sub(then) < recent => ceiling,
        _ => {
            let ceiling = clock() + SLACK;
            LAST.set(Some((count, ceiling)));
            ceiling
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn the_clock_is_read_again_once_the_counter_has_gone_on_or_back() {
        assert_eq!(at(1000, 100, || 1), 1 + SLACK);
        assert_eq!(at(1099, 100, || 2), 1 + SLACK);
        assert_eq!(at(1100, 100, || 3), 3 + SLACK);
        assert_eq!(at(1099, 100, || 4), 4 + SLACK);
    }

    #[test]
    fn the_ceiling_is_never_behind_the_real_clock_nor_far_ahead() {
        calibrate();
        let (began, mut readings) = (Instant::now(), 0);
        while COUNTER.get().is_none() {
            assert!(began.elapsed() < Duration::from_secs(60), "the counter's rate was never measured");
            std::thread::sleep(Duration::from_millis(1));
        }
        let clock = || began.elapsed().as_nanos() as u64;
        for _ in 0..100_000 {
            let before = clock();
            let ceiling = of(|| (readings += 1, clock()).1);
            assert!((before..=clock() + SLACK).contains(&ceiling));
        }
        assert!(readings < 50_000, "the clock was read {readings} times");
    }
}
