//! One node's network and clock: what can go wrong between it and the servers.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use freshline_core::{Clock, Error, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;

use super::{Model, Table, Tables};

/// What a link leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Server {
    /// The change log and the registry.
    Log,
    /// The primary, for loads and probes.
    Source,
    /// The replica.
    Replica,
    /// The shared tier.
    Tier,
}

impl Server {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::Log, Self::Source, Self::Replica, Self::Tier];
}

/// A kind of call, named after the back end's method.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each is documented with its method")]
pub enum Call {
    Poll,
    Position,
    Append,
    /// Operators' records and answers.
    Notes,
    Register,
    Deregister,
    Expel,
    Acknowledge,
    Membership,
    Signal,
    /// A query's load, or [`Link::read`].
    Load,
    Probe,
    RecordStamp,
    LoadReplica,
    Get,
    Claim,
    Finish,
    Wait,
    Remove,
}

impl Call {
    fn server(self) -> Server {
        match self {
            Self::Load | Self::Probe | Self::RecordStamp => Server::Source,
            Self::LoadReplica => Server::Replica,
            Self::Get | Self::Claim | Self::Finish | Self::Wait | Self::Remove => Server::Tier,
            _ => Server::Log,
        }
    }
}

/// Whether messages get through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    /// They do.
    Up,
    /// Requests and replies fail.
    Cut,
    /// Requests and replies wait until the condition changes.
    Stalled,
}

/// What happens to messages by chance. The default is a millisecond each way, and nothing lost.
#[derive(Debug, Clone)]
pub struct Faults {
    /// The milliseconds before the server acts.
    pub request_delay: RangeInclusive<u64>,
    /// The milliseconds after it has.
    pub reply_delay: RangeInclusive<u64>,
    /// The share of requests, and of replies, that fail.
    pub failures: f64,
    /// The share of signals that this node does not hear.
    pub lost_signals: f64,
    /// The share of signals after which it hears an earlier one again.
    pub repeated_signals: f64,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            request_delay: 1..=1,
            reply_delay: 1..=1,
            failures: 0.0,
            lost_signals: 0.0,
            repeated_signals: 0.0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Leg {
    Request,
    Reply,
}

/// Holds one call. Dropping it lets the call go on.
#[must_use = "dropping a gate opens it"]
pub struct Gate {
    reached: oneshot::Receiver<()>,
    fail: oneshot::Sender<()>,
}

impl Gate {
    /// Waits until a call is held. Call it once. It panics if none comes in ten minutes of tokio's time.
    pub async fn reached(&mut self) {
        let reached = tokio::time::timeout(Duration::from_secs(600), &mut self.reached).await;
        assert!(matches!(reached, Ok(Ok(()))), "no call reached the gate");
    }

    /// Lets the call go on.
    pub fn open(self) {}

    /// Makes the call fail at the gate.
    pub fn fail(self) {
        self.fail.send(()).ok();
    }
}

struct Armed {
    at: (Call, Leg),
    reached: oneshot::Sender<()>,
    fail: oneshot::Receiver<()>,
}

struct State {
    conditions: [Condition; 4],
    faults: Faults,
    gates: Vec<Armed>,
    calls: BTreeMap<Call, usize>,
    /// As the last poll found it.
    /// With the number of the look that showed it.
    untriggered: (u64, [bool; 3]),
    suspended: Duration,
}

struct Shared {
    model: Model,
    state: Mutex<State>,
    changed: Notify,
}

/// One node's way to the servers. It is that node's log, registry, source and shared tier. Clones share it.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

impl Link {
    pub(super) fn new(model: Model) -> Self {
        let state = State {
            conditions: [Condition::Up; 4],
            faults: Faults::default(),
            gates: Vec::new(),
            calls: BTreeMap::new(),
            untriggered: (0, [false; 3]),
            suspended: Duration::ZERO,
        };
        Self(Arc::new(Shared { model, state: Mutex::new(state), changed: Notify::new() }))
    }

    pub(super) fn model(&self) -> &Model {
        &self.0.model
    }

    /// A clock that follows tokio's.
    pub fn clock(&self) -> Clock {
        self.drifting_clock(1.0)
    }

    /// A clock that runs `rate` times as fast as tokio's.
    pub fn drifting_clock(&self, rate: f64) -> Clock {
        let (link, start) = (self.clone(), self.model().started);
        Clock::from_fn(move || start.elapsed().mul_f64(rate) + link.0.state.lock().suspended)
    }

    /// Moves this link's clocks on while tokio's timers stand still, as a machine's suspend does.
    pub fn suspend(&self, duration: Duration) {
        self.0.state.lock().suspended += duration;
    }

    /// Sets the condition of the way to one server.
    pub fn set(&self, server: Server, condition: Condition) {
        self.0.state.lock().conditions[server as usize] = condition;
        self.0.changed.notify_waiters();
    }

    /// Sets the condition of the way to every server.
    pub fn set_all(&self, condition: Condition) {
        Server::ALL.into_iter().for_each(|server| self.set(server, condition));
    }

    /// Sets what happens by chance, on the way to any server.
    pub fn set_faults(&self, faults: Faults) {
        self.0.state.lock().faults = faults;
    }

    /// Holds the next such call before the server acts.
    pub fn hold_request(&self, call: Call) -> Gate {
        self.hold((call, Leg::Request))
    }

    /// Holds the next reply to such a call, after the server has acted.
    pub fn hold_reply(&self, call: Call) -> Gate {
        self.hold((call, Leg::Reply))
    }

    fn hold(&self, at: (Call, Leg)) -> Gate {
        let (reached, fail) = (oneshot::channel(), oneshot::channel());
        self.0.state.lock().gates.push(Armed { at, reached: reached.0, fail: fail.1 });
        Gate { reached: reached.1, fail: fail.0 }
    }

    /// How many such calls have been sent.
    pub fn calls(&self, call: Call) -> usize {
        self.0.state.lock().calls.get(&call).copied().unwrap_or_default()
    }

    /// Reads the primary in one snapshot, as a hand-written loader would. It is a [`Call::Load`].
    pub async fn read<T>(&self, read: impl FnOnce(&Tables) -> T) -> Result<T> {
        self.call(Call::Load, |model| read(&model.database.tables())).await
    }

    pub(super) fn faults(&self) -> Faults {
        self.0.state.lock().faults.clone()
    }

    pub(super) fn is_covered(&self, table: Table) -> bool {
        !self.0.state.lock().untriggered.1[table as usize]
    }

    /// As in the real logs, an older look never replaces a newer one.
    pub(super) fn learn_coverage(&self, look: u64, untriggered: [bool; 3]) {
        let known = &mut self.0.state.lock().untriggered;
        *known = (look, untriggered).max(*known);
    }

    /// Waits out a stall, and fails if the way is cut.
    pub(super) async fn pass(&self, server: Server) -> Result<()> {
        loop {
            let changed = self.0.changed.notified();
            let condition = self.0.state.lock().conditions[server as usize];
            match condition {
                Condition::Up => return Ok(()),
                Condition::Cut => return Err(Error::Unavailable(format!("the way to {server:?} is cut"))),
                Condition::Stalled => changed.await,
            }
        }
    }

    async fn travel(&self, call: Call, leg: Leg) -> Result<()> {
        let Faults { request_delay, reply_delay, failures, .. } = self.faults();
        match fastrand::u64(if leg == Leg::Request { request_delay } else { reply_delay }) {
            0 => tokio::task::yield_now().await,
            delay => sleep(Duration::from_millis(delay)).await,
        }
        let gate = self.0.state.lock().gates.extract_if(.., |gate| gate.at == (call, leg)).next();
        let failed = match gate {
            Some(gate) => {
                gate.reached.send(()).ok();
                gate.fail.await.is_ok()
            }
            None => fastrand::f64() < failures,
        };
        if failed {
            return Err(Error::Unavailable(format!("the {leg:?} of a {call:?} was lost")));
        }
        self.pass(call.server()).await
    }

    pub(super) async fn call<T>(&self, call: Call, act: impl FnOnce(&Model) -> T) -> Result<T> {
        *self.0.state.lock().calls.entry(call).or_default() += 1;
        self.travel(call, Leg::Request).await?;
        let answer = act(self.model());
        self.travel(call, Leg::Reply).await?;
        Ok(answer)
    }

    /// A call that still runs when its caller has given up.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        call: Call,
        act: impl FnOnce(&Model) -> T + Send + 'static,
    ) -> Result<T> {
        let link = self.clone();
        let sent = tokio::spawn(async move { link.call(call, act).await });
        sent.await.map_err(|cause| Error::Unavailable(cause.to_string()))?
    }
}
