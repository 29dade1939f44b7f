//! A statement that a client runs on a connection of its own, as through the proxy.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::engine::{Ended, Engine, PlannedAnswer};
use super::key::StatementKey;
use super::shape::{Shape, ShapeKey, Standing};
use super::statement::Statement;
use crate::backend::{Answered, Effects, Execution, Format, Hint, Param, Runner};
use crate::cache::ReadOptions;
use crate::{Identity, Read, limits};

/// Begins the key of every call, so that none equals the key of a `select`.
const CALL: u8 = b'c';

/// A reply may take this share of `max_memory`.
const REPLIES_PER_BUDGET: u64 = 32;

/// The value of one parameter, as PostgreSQL's protocol carries it.
#[derive(Debug, Clone, Copy)]
pub struct Argument<'a> {
    type_oid: u32,
    format: Format,
    bytes: Option<&'a [u8]>,
}

impl<'a> Argument<'a> {
    /// `type_oid` is 0 if the client left the type to the server, and `bytes` is `None` for NULL.
    pub fn new(type_oid: u32, format: Format, bytes: Option<&'a [u8]>) -> Self {
        Self { type_oid, format, bytes }
    }

    fn to_param(self) -> Option<Param> {
        Some(match (self.bytes, self.format) {
            (None, _) => Param::Null,
            (Some(bytes), Format::Text) => Param::Text(str::from_utf8(bytes).ok()?.to_owned()),
            (Some(bytes), Format::Binary) => Param::Encoded(self.type_oid, Bytes::copy_from_slice(bytes)),
        })
    }
}

/// One run of a statement, with all that decides the bytes of its reply.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    statement: &'a Statement,
    identity: &'a Identity,
    asked: Option<&'a BTreeMap<String, Option<String>>>,
    arguments: &'a [Argument<'a>],
    result_formats: &'a [Format],
    variant: &'a [u8],
    is_strict: bool,
    is_in_transaction: bool,
}

/// What the cache has for a [`Call`].
#[derive(Debug)]
pub enum Lookup {
    /// The reply.
    Hit(Bytes),
    /// Run the statement now, and store its reply.
    Miss(Fill),
    /// The reply depends on these settings. Ask the session for them, and look again.
    Ask(Vec<String>),
    /// Run the statement. Its reply is not stored.
    Forward(Effects),
}

/// The right to store the reply of a statement that begins after this was given. Equal reads may be waiting for it.
/// Dropping it lets them run the statement themselves.
#[derive(Debug)]
pub struct Fill {
    reply: oneshot::Sender<Bytes>,
    effects: Effects,
    limit: usize,
    polled: CancellationToken,
}

impl Fill {
    /// What running the statement may do. It is unknown until the statement has been planned.
    pub fn effects(&self) -> Effects {
        self.effects
    }

    /// The bytes of the largest reply that is stored.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Ends once the node has seen the rights under which the statement runs. Keep the reply from the client until
    /// then. It could otherwise revoke a right that the node never saw it grant, and leave the stored reply in place.
    pub fn rights_seen(&self) -> impl Future<Output = ()> + Send + use<> {
        self.polled.clone().cancelled_owned()
    }

    /// Stores a reply of whole messages, none of them an error or a notice. The rest of the work is done in the
    /// background, and the reply is dropped if the statement turns out not to be cacheable.
    pub fn store(self, reply: Bytes) {
        if reply.len() <= self.limit {
            self.reply.send(reply).ok();
        }
    }
}

/// A call's place in the cache.
struct Located {
    shape: Arc<Shape>,
    key: StatementKey,
    /// The settings that the key holds, beyond the identity's.
    settings: Arc<[String]>,
}

impl<'a> Call<'a> {
    /// A call with no parameters. `identity` has the session's role, its resolved search path, and the settings that
    /// shape every answer.
    pub fn new(statement: &'a Statement, identity: &'a Identity) -> Self {
        let (arguments, result_formats, variant) = Default::default();
        Self {
            statement,
            identity,
            asked: None,
            arguments,
            result_formats,
            variant,
            is_strict: false,
            is_in_transaction: false,
        }
    }

    /// Further settings of the session, with `None` for one that is not set. Only those that the statement reads
    /// become part of its key.
    #[must_use]
    pub fn settings(self, asked: &'a BTreeMap<String, Option<String>>) -> Self {
        Self { asked: Some(asked), ..self }
    }

    /// The values of its parameters.
    #[must_use]
    pub fn arguments(self, arguments: &'a [Argument<'a>]) -> Self {
        Self { arguments, ..self }
    }

    /// The formats of the result's columns: none for text, one for all, or one for each.
    #[must_use]
    pub fn result_formats(self, result_formats: &'a [Format]) -> Self {
        Self { result_formats, ..self }
    }

    /// Anything else that changes the reply, such as a limit on its rows.
    #[must_use]
    pub fn variant(self, variant: &'a [u8]) -> Self {
        Self { variant, ..self }
    }

    /// Reflects every commit that finished before the look-up began, whatever the configured freshness.
    #[must_use]
    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// Never waits for another connection's load. A session that holds locks could otherwise be in a deadlock that
    /// PostgreSQL cannot see.
    #[must_use]
    pub fn in_transaction(self) -> Self {
        Self { is_in_transaction: true, ..self }
    }

    pub(crate) fn hit(&self, engine: &Engine) -> Option<Bytes> {
        let Located { shape, key, .. } = self.locate(engine).ok()?;
        reply_of(engine.hit_now(&shape, &key, &self.options()).ok()?)
    }

    pub(crate) async fn look_up(&self, engine: Arc<Engine>) -> Lookup {
        let (Located { shape, key, settings }, mut options) = match self.locate(&engine) {
            Ok(located) => (located, self.options()),
            Err(instead) => return instead,
        };
        let no_hit = match engine.hit(&shape, &key, &options).await {
            Ok(read) => return reply_of(read).map_or(Lookup::Forward(Effects::Unknown), Lookup::Hit),
            Err(no_hit) => no_hit,
        };
        let standing = match self.is_in_transaction {
            true => engine.standing(&shape, self.statement, self.identity),
            false => engine.standing_in_crowd(&shape, self.statement, self.identity).await,
        };
        options.waits_for_others &= matches!(standing, Standing::Planned(_));
        let effects = match engine.admit(&shape, &key, standing) {
            Standing::Planned(_) => Effects::None,
            Standing::Planning(_) => Effects::Unknown,
            Standing::Refused(refusal) => {
                engine.count_uncached(&shape, &refusal.why);
                return Lookup::Forward(refusal.effects);
            }
        };
        let Some(execution) = self.execution(&settings) else { return Lookup::Forward(effects) };
        let filling = Filling {
            engine: engine.clone(),
            shape: shape.clone(),
            statement: self.statement.clone(),
            identity: self.identity.clone(),
            result_formats: self.result_formats.to_vec(),
            execution,
            settings,
        };
        let budget = engine.cache().settings().policy().max_memory() / REPLIES_PER_BUDGET;
        let limit = limits::VALUE_BYTES.min(budget as usize);
        let load = |sender| filling.load(sender);
        match engine.read(&shape, &key, self.statement.hint(), no_hit, options, load).await {
            Ended::Sent { message: reply, polled } => Lookup::Miss(Fill { reply, effects, limit, polled }),
            Ended::Read(read) => read.ok().and_then(reply_of).map_or(Lookup::Forward(effects), Lookup::Hit),
        }
    }

    fn options(&self) -> ReadOptions {
        let mut options = if self.is_strict { ReadOptions::STRICT } else { ReadOptions::NONE };
        options.obey(self.statement.hint());
        ReadOptions { waits_for_others: !self.is_in_transaction, ..options }
    }

    /// The error is the answer to a call that has no key.
    fn locate(&self, engine: &Engine) -> Result<Located, Lookup> {
        let (statement, hint) = (self.statement, self.statement.hint());
        if !statement.is_select() || hint == Hint::Bypass {
            return Err(Lookup::Forward(Effects::Unknown));
        }
        let key = ShapeKey {
            text: statement.shape_digest(),
            naming: self.identity.naming(),
            types: statement.hole_types(|index| self.arguments.get(index).map_or(0, |it| it.type_oid)),
            runner: Runner::Client,
            may_read_clock: matches!(hint, Hint::MaxAge(_)),
        };
        let shape = engine.planner().shape(&key, statement);
        let settings = shape.settings();
        let is_unknown = |name: &&String| {
            !self.identity.settings().contains_key(*name)
                && self.asked.is_none_or(|asked| !asked.contains_key(*name))
        };
        if settings.iter().any(|name| is_unknown(&name)) {
            return Err(Lookup::Ask(settings.iter().filter(is_unknown).cloned().collect()));
        }
        let key = StatementKey::new(statement.digest(), self.identity.digest(), &self.values(&settings));
        Ok(Located { shape, key, settings })
    }

    /// All of the key but the text and the identity. Each field has its length, so no two calls give the same bytes.
    fn values(&self, settings: &[String]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(128 + self.variant.len());
        let age = if let Hint::MaxAge(age) = self.statement.hint() { age.as_micros() as u64 + 1 } else { 0 };
        bytes.push(CALL);
        bytes.extend(age.to_le_bytes());
        for count in [self.arguments.len(), self.result_formats.len(), settings.len()] {
            bytes.extend((count as u32).to_le_bytes());
        }
        bytes.extend(self.result_formats.iter().map(|format| *format as u8));
        let add = |bytes: &mut Vec<u8>, field: Option<&[u8]>| {
            bytes.extend(field.map_or(u32::MAX, |field| field.len() as u32).to_le_bytes());
            bytes.extend_from_slice(field.unwrap_or_default());
        };
        for argument in self.arguments {
            bytes.extend(argument.type_oid.to_le_bytes());
            bytes.push(argument.format as u8);
            add(&mut bytes, argument.bytes);
        }
        for name in settings {
            add(&mut bytes, Some(name.as_bytes()));
            add(&mut bytes, self.asked_value(name).map(str::as_bytes));
        }
        bytes.extend_from_slice(self.variant);
        bytes
    }

    fn asked_value(&self, name: &str) -> Option<&str> {
        self.asked?.get(name)?.as_deref()
    }

    fn execution(&self, settings: &[String]) -> Option<Execution> {
        let known = settings.iter().filter(|name| !self.identity.settings().contains_key(*name));
        let known = known.filter_map(|name| Some((name, self.asked_value(name)?)));
        Some(Execution {
            split: self.statement.split().clone(),
            params: self.arguments.iter().map(|argument| argument.to_param()).collect::<Option<_>>()?,
            identity: known.fold(self.identity.clone(), |identity, (name, value)| identity.with(name, value)),
        })
    }
}

fn reply_of(read: Read<super::reply::Reply>) -> Option<Bytes> {
    read.value().map(|reply| reply.bytes().clone())
}

/// The load of a call, which the client does.
struct Filling {
    engine: Arc<Engine>,
    shape: Arc<Shape>,
    statement: Statement,
    /// As the shape has it, without the settings that were asked for.
    identity: Identity,
    execution: Execution,
    result_formats: Vec<Format>,
    /// See [`Located::settings`].
    settings: Arc<[String]>,
}

impl Filling {
    /// Sends `caller` the channel on which it takes the reply.
    async fn load(self, caller: oneshot::Sender<oneshot::Sender<Bytes>>) -> Option<PlannedAnswer> {
        let Self { engine, shape, statement, execution, .. } = &self;
        let (context, (sender, reply)) = (engine.cache().context(), oneshot::channel());
        let began = context.now();
        caller.send(sender).ok()?;
        let uncached = |why: &Arc<str>| shape.tally().uncached(why);
        let reply = reply.await.inspect_err(|_| uncached(&NO_REPLY.into())).ok()?;
        shape.tally().ran_for(context.now().since(began));

        let planning = engine.planner().wait(shape, statement, &self.identity, engine.planner().patience());
        let held = planning.await.inspect_err(|refusal| uncached(&refusal.why)).ok()?;
        shape.tally().missed();
        // The key was made before there was a plan, or under an earlier one, and may lack a setting that matters.
        let is_in_key =
            |name| self.settings.contains(name) || execution.identity.settings().contains_key(name);
        if !held.plan().summary().settings.iter().all(is_in_key) {
            return None;
        }
        let dependencies = held.plan().dependencies(execution, &reply, &self.result_formats).await.ok()?;
        // The reply may be a slice of a much larger buffer, which the entry would keep alive.
        Some(PlannedAnswer {
            held,
            answered: Answered { bytes: Bytes::copy_from_slice(&reply), dependencies },
        })
    }
}

const NO_REPLY: &str = "its reply was an error, came with a notice, or was too large to store: select fewer rows, or \
    raise statements.max_memory";
