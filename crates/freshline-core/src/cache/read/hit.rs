//! The quick way to answer: from memory, with no waiting and no allocation.

use crate::cache::nesting::LoadScope;
use crate::cache::options::ReadOptions;
use crate::cache::settings::Settings;
use crate::cache::state::CacheState;
use crate::cache::store::MemoryEntry;
use crate::freshness::{Approval, Route, Start, Verdict};
use crate::{Cacheable, Key, KeyRef, Read};

/// Why memory could not answer at once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum NoHit {
    NoEntry,
    /// The entry may well be current, which a barrier would show.
    NeedsBarrier,
    Other,
}

/// A hit with its outcome.
#[inline]
pub(crate) fn hit<K: Key, V: Cacheable>(
    cache: &CacheState<K, V>,
    key: &(impl KeyRef<Key = K> + ?Sized),
    start: Start,
    options: &ReadOptions,
) -> Result<Read<V>, NoHit> {
    look(cache, key, start, options, |settings, entry, approval| {
        settings.answer(entry.content(), entry.proof(), approval)
    })
}

/// The start of a read that begins now.
#[inline]
pub(crate) fn now<K: Key, V: Cacheable>(cache: &CacheState<K, V>) -> Start {
    Start::at(cache.context().follower().clock().ceiling())
}

/// Gives what `answer` makes of the entry, if the rule allows it with no further proof.
///
/// The steps of a hit are too large for the compiler to inline unasked, and one call among them costs a tenth of its speed.
#[inline(always)]
pub(super) fn look<K: Key, V: Cacheable, R>(
    cache: &CacheState<K, V>,
    key: &(impl KeyRef<Key = K> + ?Sized),
    start: Start,
    options: &ReadOptions,
    answer: impl FnOnce(&Settings, &MemoryEntry<V>, Approval) -> R,
) -> Result<R, NoHit> {
    let (context, follower) = (cache.context(), cache.context().follower());
    // A loader's read has to tell the loader what it depends on, which only a `Reader` does.
    if options.bypass
        || options.parent.is_some()
        || LoadScope::is_current()
        || context.spawns().include_this_task()
    {
        return Err(NoHit::Other);
    }
    let found = cache.memory().get(
        key,
        #[inline(always)]
        |settings, entry| {
            let (policy, by_log) = (settings.policy(), settings.mode().is_proved_by_log());
            if policy.guard().is_some() || !by_log && !start.has_caught_up() && follower.may_have_missed() {
                return Err(NoHit::Other);
            }
            let need = settings.need(context, start, options);
            match entry.proof().judge(Route::Stored, &need, context.history()) {
                Verdict::Current(approval)
                    if !entry.is_due(policy.refresh_ahead(), start.at) && !entry.awaits_loader() =>
                {
                    let hit = settings.hit(entry.content());
                    cache.count_read(settings, hit.outcome, hit.reason);
                    Ok(answer(settings, entry, approval))
                }
                // A cache that may fall back puts its own deadline on the barrier, so it goes to a `Reader`.
                Verdict::Unproved if by_log && policy.grace().is_none() && !follower.is_failing() => {
                    Err(NoHit::NeedsBarrier)
                }
                _ => Err(NoHit::Other),
            }
        },
    );
    found.unwrap_or(Err(NoHit::NoEntry))
}
