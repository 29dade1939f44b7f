//! Twins of the types in `sync`. Inside [`explore`], shuttle may switch threads before each use of one. Outside it
//! they are the real things, so one build serves every test.
//!
//! Shuttle tries orders of whole operations. It does not model memory orderings weaker than `SeqCst`.

use std::cell::Cell;
use std::sync::atomic::{self, Ordering};
use std::time::Duration;

use parking_lot::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, FailurePersistence, Runner};

thread_local! {
    /// Shuttle runs all of its threads on the test's own.
    static EXPLORING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `scenario` under seeded schedules: some that switch anywhere, and some that hold one thread back long.
pub(crate) fn explore(schedules: usize, scenario: fn()) {
    // Timers need a runtime to be made in. Nothing drives it, so none fires and a lost wake-up is a deadlock.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    // After a failure it holds shuttle's wakers, and dropping it would abort before the cause is shown.
    let _entered = Box::leak(Box::new(runtime)).enter();
    let mut config = Config::new();
    (config.stack_size, config.failure_persistence) = (1 << 20, FailurePersistence::None);
    EXPLORING.set(true);
    Runner::new(RandomScheduler::new_from_seed(1, schedules / 2), config.clone()).run(scenario);
    Runner::new(PctScheduler::new_from_seed(1, 8, schedules / 2), config).run(scenario);
    EXPLORING.set(false);
}

fn may_switch() -> bool {
    let exploring = EXPLORING.get() && !std::thread::panicking();
    if exploring {
        shuttle::thread::sleep(Duration::ZERO);
    }
    exploring
}

/// Blocking would stop the lock's holder too.
fn acquire<G>(try_lock: impl Fn() -> Option<G>, lock: impl FnOnce() -> G) -> G {
    if !may_switch() {
        return lock();
    }
    loop {
        match try_lock() {
            Some(guard) => return guard,
            None => shuttle::thread::yield_now(),
        }
    }
}

pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    if EXPLORING.get() {
        shuttle::future::spawn(task);
    } else {
        tokio::spawn(task);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value.into())
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        acquire(|| self.0.try_lock(), || self.0.lock())
    }
}

#[derive(Debug, Default)]
pub(crate) struct RwLock<T>(parking_lot::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value.into())
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        acquire(|| self.0.try_read(), || self.0.read())
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        acquire(|| self.0.try_write(), || self.0.write())
    }
}

macro_rules! atomic {
    ($name:ident($value:ty): $($change:ident)*) => {
        #[derive(Debug, Default)]
        pub(crate) struct $name(atomic::$name);

        impl $name {
            pub(crate) fn new(value: $value) -> Self {
                Self(value.into())
            }

            pub(crate) fn load(&self, order: Ordering) -> $value {
                may_switch();
                self.0.load(order)
            }

            pub(crate) fn store(&self, value: $value, order: Ordering) {
                may_switch();
                self.0.store(value, order);
            }

            $(pub(crate) fn $change(&self, value: $value, order: Ordering) -> $value {
                may_switch();
                self.0.$change(value, order)
            })*
        }
    };
}

atomic!(AtomicU64(u64): fetch_add fetch_max);
atomic!(AtomicBool(bool): swap);
