//! Local instants. They keep running through a suspend, and are never compared across machines.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::sync::AtomicU64;

/// An instant on one node's [`Clock`], in nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    /// Before every instant that a clock gives.
    pub(crate) const NEVER: Self = Self(0);
    /// After every instant that a clock gives.
    pub(crate) const END: Self = Self(u64::MAX);
    /// Added to every reading, so that "a day ago" exists on a machine that has just booted.
    const BASE: u64 = 1 << 56;

    #[inline]
    pub(crate) fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }

    #[inline]
    pub(crate) fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }

    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The first instant that is surely later: a coarse clock gives equal readings on both sides of an event.
    #[inline]
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[inline]
fn nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}

/// A [`Moment`] that threads share.
#[derive(Debug, Default)]
pub(crate) struct SharedMoment(AtomicU64);

impl SharedMoment {
    pub(crate) fn new(moment: Moment) -> Self {
        Self(AtomicU64::new(moment.0))
    }

    #[inline]
    pub(crate) fn get(&self) -> Moment {
        Moment(self.0.load(Ordering::Acquire))
    }

    pub(crate) fn set(&self, moment: Moment) {
        self.0.store(moment.0, Ordering::SeqCst);
    }

    pub(crate) fn raise(&self, moment: Moment) {
        self.0.fetch_max(moment.0, Ordering::AcqRel);
    }
}

/// Where a node reads the time. The default is the machine's monotonic clock that counts a suspend.
#[derive(Clone, Default)]
pub struct Clock(Option<Arc<Custom>>);

struct Custom {
    read: Box<dyn Fn() -> Duration + Send + Sync>,
    /// Counts readings, so that no two are equal although a test's clock stands still.
    readings: AtomicU64,
}

impl Clock {
    /// A clock for tests. `read` gives the time since any start, and must never go back. It also stands
    /// in for the wall clock, which dates the token of a miss.
    pub fn from_fn(read: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(Custom { read: Box::new(read), readings: AtomicU64::new(0) })))
    }

    #[inline]
    pub(crate) fn now(&self) -> Moment {
        let reading = match &self.0 {
            None => system(),
            Some(custom) => nanos((custom.read)()) + 2 * custom.readings.fetch_add(1, Ordering::AcqRel),
        };
        Moment(Moment::BASE + reading)
    }

    /// Now, or up to 0.1 ms later. A hit may take this for its start, since a later start only asks for more.
    #[inline]
    pub(crate) fn ceiling(&self) -> Moment {
        if self.0.is_some() { self.now() } else { Moment(Moment::BASE + super::ceiling::of(system)) }
    }

    /// The time that nodes roughly agree on.
    pub(crate) fn wall(&self) -> Duration {
        let system = || std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.0.as_ref().map_or_else(system, |custom| (custom.read)())
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Clock(custom)" } else { "Clock(system)" })
    }
}

#[cfg(unix)]
#[inline]
fn system() -> u64 {
    use rustix::time::{ClockId, clock_gettime};
    // `Instant` stops during a suspend on Linux and macOS, which would make an old watermark look new.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let now = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[cfg(not(unix))]
fn system() -> u64 {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    nanos(START.elapsed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_system_clock_and_its_ceiling_keep_real_time() {
        let (clock, pause) = (Clock::default(), Duration::from_millis(1100));
        let outer = std::time::Instant::now();
        let before = clock.now();
        std::thread::sleep(pause);
        let (ceiling, after) = (clock.ceiling(), clock.now());
        assert!((pause..=outer.elapsed()).contains(&after.since(before)));
        assert!((before.plus(pause)..after.plus(Duration::from_millis(1))).contains(&ceiling));
    }

    #[test]
    fn the_next_instant_is_later_than_an_equal_reading_and_earlier_than_a_test_clocks_next() {
        let clock = Clock::from_fn(|| Duration::ZERO);
        let readings = [0; 3].map(|_| clock.now());
        assert!(readings.windows(2).all(|pair| pair[0] < pair[0].next() && pair[0].next() < pair[1]));
    }
}
