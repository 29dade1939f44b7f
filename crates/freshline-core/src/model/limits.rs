//! The limits on input. Past one, the refusal is immediate.

/// The bytes of one key, over all its parts.
pub const KEY_BYTES: usize = 16 * 1024;
/// The parts of one key.
pub const KEY_PARTS: usize = 32;
/// The bytes of one tag, as text.
pub const TAG_BYTES: usize = 64 * 1024;
/// The bytes of one token, as text.
pub const TOKEN_BYTES: usize = 32 * 1024;
/// The bytes of one stored value. A query refuses a larger answer. A loader's is returned, but not stored.
pub const VALUE_BYTES: usize = 32 * 1024 * 1024;
/// The bytes of one value in the shared tier. Sending one takes several copies of it, so a larger one stays on its
/// node.
pub const SHARED_VALUE_BYTES: usize = 8 * 1024 * 1024;
/// The keys that go to the source or the shared tier in one call. Longer batches are split.
pub const BATCH_KEYS: usize = 1000;
/// The bytes of a query's answers to one such call. The keys past it are refused.
pub const BATCH_BYTES: usize = 256 * 1024 * 1024;
/// The dependencies of one entry. Past it, the entry depends on their whole tables.
pub const DEPENDENCIES: usize = 10_000;
/// How deeply loaders may read other caches.
pub const NESTING: usize = 256;
/// The loads that may wait for one of `max_loads`. Past it, only a cache with under 100 waiting may add one.
pub const QUEUED_LOADS: usize = 10_000;
/// The keys of one cache that may wait for a probe. Any other is loaded instead.
pub const QUEUED_PROBES: usize = 10_000;
/// The changes in one poll. Past it, a log reports whole tables as changed.
pub const POLL_CHANGES: usize = 100_000;
