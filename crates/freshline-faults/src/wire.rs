//! What a node process is told on its input, and what it reports on its output.

use std::time::Duration;

use anyhow::Result;
use bytes::{Buf, BufMut, Bytes};
use freshline::Tier;
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{Cache, Row};

/// Nanoseconds on the monotonic clock, which all processes of one machine share.
pub(crate) type Time = u64;

pub(crate) fn now() -> Time {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// What stands between the workload and the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum System {
    /// Freshline. A write returns when it is settled.
    Freshline,
    /// Freshline's PostgreSQL proxy. Half of the writes pass through it, and return when it acknowledges them. The
    /// others go straight to the database.
    Proxy,
    /// Freshline, where a write returns when it has committed.
    NoSettle,
    /// Redis alone. A write commits, and deletes its keys.
    CacheAside,
    /// Memory alone. A write commits, and publishes its key through Redis.
    PubSub,
}

impl System {
    /// The caches that its workload reads.
    pub(crate) fn caches(self) -> &'static [Cache] {
        if self == Self::Proxy { &Cache::PROXIED } else { &Cache::WORKED }
    }
}

/// The first thing that a node is told.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Start {
    pub(crate) system: System,
    /// Freshline's configuration, as JSON.
    pub(crate) config: String,
    pub(crate) database: String,
    pub(crate) redis: String,
}

/// One node's share of the reads and writes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Workload {
    /// Picks the keys.
    pub seed: u64,
    /// The readers of each cache.
    pub readers: u32,
    /// How often each reader takes a turn. It reads a strict cache once.
    pub tick: Duration,
    /// The reads of a bounded cache in one turn.
    pub burst: u32,
    /// The time between two writes.
    pub write_every: Duration,
    /// The shelves in use at one time, beside the hot ones, which take half of all turns and writes.
    pub shelves: i32,
    /// How many shelves leave that set each second, for new ones.
    pub churn: f64,
}

/// Something for a node to do.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Order {
    /// Starts reading and writing, until the process ends.
    Work(Workload),
    /// Writes one row, as the system does.
    Write(i32),
    /// Settles every commit so far.
    Settle,
    /// Reads one row with this many readers at once.
    Read(Cache, i32, usize),
    /// Reads the rows below this key, in batches, with many readers at once.
    ReadAll(Cache, i32),
    /// Says what the process holds.
    Measure,
    /// Says how many reads its proxy has answered from the cache.
    CountHits,
    /// Shuts down cleanly.
    Stop,
}

/// A node's answer to an [`Order`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Reply {
    /// It is done.
    Done,
    /// How long the commit took, and then the settle.
    Wrote(Duration, Duration),
    /// What each read gave.
    Read(Vec<(Option<Row>, Tier)>),
    /// What the process holds.
    Usage(Usage),
    /// The proxy's count.
    Hits(Hits),
    /// It failed, for this reason.
    Failed(String),
}

/// The reads that a proxy has answered from its cache. A client cannot tell them from the others.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Hits {
    /// Those from memory.
    pub memory: u64,
    /// Those from Redis.
    pub shared: u64,
}

/// What a node process holds.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Its resident bytes.
    pub resident: u64,
    /// The most that those have ever been.
    pub peak: u64,
    /// Its asynchronous tasks.
    pub tasks: u64,
    /// Its open sockets.
    pub connections: u64,
    /// The bytes in its fullest cache.
    pub fullest: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Reply(Reply),
    Reads(Reads),
    /// A commit had finished by this time.
    Committed(Row, Time),
    /// A writer was told that its write was done: for one key, or with a settle for all.
    Returned(Option<i32>, Call),
}

/// What follows a commit.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) began: Time,
    pub(crate) returned: Time,
    pub(crate) covers: Covers,
}

/// The commits that a later read must reflect, once a [`Call`] has returned.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Covers {
    /// Those that had finished when it began.
    EarlierCommits,
    /// The one that finished as it began. A proxy settles before it replies, so it cannot cover a commit that another
    /// writer makes while the reply is on its way.
    OwnCommit,
}

/// One reader's turn.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reads {
    pub(crate) cache: Cache,
    /// Every read had ended by now.
    pub(crate) ended: Time,
    /// Whether one more read was made, and gave an error.
    pub(crate) failed: bool,
    /// Each [`Seen`], packed, since serde would cost more than the read did.
    pub(crate) seen: Bytes,
}

/// One read that answered.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Seen {
    pub(crate) began: Time,
    pub(crate) key: i32,
    pub(crate) row: Row,
    /// Its place in [`Tier::ALL`].
    pub(crate) tier: u8,
}

impl Seen {
    pub(crate) const BYTES: usize = 25;

    pub(crate) fn pack(self, into: &mut Vec<u8>) {
        into.put_u64(self.began);
        [self.key, self.row.id, self.row.era, self.row.version]
            .into_iter()
            .for_each(|each| into.put_i32(each));
        into.put_u8(self.tier);
    }

    pub(crate) fn unpack(mut from: &[u8]) -> Self {
        let (began, key) = (from.get_u64(), from.get_i32());
        let row = Row { id: from.get_i32(), era: from.get_i32(), version: from.get_i32() };
        Self { began, key, row, tier: from.get_u8() }
    }
}

/// A message behind its length.
pub(crate) fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = rmp_serde::to_vec(message).expect("messages are plain data");
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

/// The next message, or nothing once the other process has gone.
pub(crate) async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> Result<Option<T>> {
    let Ok(length) = from.read_u32().await else { return Ok(None) };
    let mut body = vec![0; length as usize];
    if from.read_exact(&mut body).await.is_err() {
        return Ok(None);
    }
    Ok(Some(rmp_serde::from_slice(&body)?))
}
