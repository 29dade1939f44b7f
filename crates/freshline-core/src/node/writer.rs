//! What an application does after it writes: settle, take a token, invalidate, or pass on an event.

use std::sync::Arc;

use tracing::Instrument;

use super::{Context, Node};
use crate::backend::{Columns, Dependency, Invalidation, Origin, Position, Resolved, Stamp};
use crate::deadline::{CALL, within};
use crate::token::Claim;
use crate::{Error, Event, EventOutcome, Result, Tag, Token, limits};

impl Context {
    fn resolve(&self, tag: &Tag) -> Result<Resolved> {
        match self.follower.log.triggers() {
            Some(triggers) => triggers.resolve(tag),
            None => Ok(Resolved { tag: tag.clone(), columns: Columns::ALL, covered: true }),
        }
    }

    /// The dependency that a tag as users write it stands for, and whether a trigger covers it.
    pub(crate) fn depend(&self, tag: &Tag) -> Result<(Dependency, bool)> {
        if tag.is_own() {
            return Ok((Dependency { tag: tag.id(), columns: Columns::INVALIDATED }, true));
        }
        let resolved = self.resolve(tag)?;
        Ok((Dependency { tag: resolved.tag.id(), columns: resolved.columns }, resolved.covered))
    }

    /// The same for a value that the log is to prove, which is wrong unless all that it reads is logged. That
    /// is every column for a tag `declared` in `depends_on`; for any other, a `[watch]` section may name fewer.
    pub(crate) fn rely_on(&self, tag: &Tag, declared: bool) -> Result<(Dependency, bool)> {
        let (dependency, covered) = self.depend(tag)?;
        let is_logged = if declared {
            dependency.columns.contains(Columns::DATA)
        } else {
            dependency.columns.meets(Columns::DATA)
        };
        if is_logged || tag.is_own() {
            return Ok((dependency, covered));
        }
        let table = tag.table_name();
        Err(Error::Config(format!(
            "the triggers on {table} follow only some of its columns: put the dependency in the \
             configuration's depends_on, or add [watch.{table}] with no columns, and run `freshline install`"
        )))
    }

    async fn settle(self: &Arc<Self>) -> Result<Position> {
        let (began, context) = (self.follower.clock.now(), self.clone());
        let round = move |waiting: Vec<()>| {
            let context = context.clone();
            async move { Ok(vec![context.settler.settle().await?; waiting.len()]) }
        };
        let span = tracing::debug_span!("freshline.settle");
        let settled = self.rounds.submit(&self.tasks, (), usize::MAX, round).instrument(span).await;
        self.count(if settled.is_ok() { "settles" } else { "settle-errors" }, 1);
        self.count("settle-micros", self.follower.clock.now().since(began).as_micros() as u64);
        settled.map_err(|cause| self.unsettled(&cause))
    }

    fn unsettled(&self, cause: &Error) -> Error {
        Error::Unsettled { wait: self.settler.safe_wait(), cause: cause.to_string() }
    }

    async fn append(&self, invalidations: &[Invalidation], origin: &Origin) -> Result<()> {
        let limit = CALL * (1 + invalidations.len() / 10_000) as u32;
        within(limit, "writing to the change log", self.follower.log.append(invalidations, origin))
            .await
            .map_err(|error| {
                // Other nodes cannot be told, but this one knows.
                self.follower.history.void(invalidations.iter().map(|each| each.tag.id()), true);
                error.at("the invalidation may not have reached other nodes, so repeat it")
            })
    }

    /// A log with no triggers takes tags as they are written, as hand-written caches have them. Queries have
    /// them as their database spells them, so that form is added.
    fn with_spellings(&self, mut tags: Vec<Tag>) -> Vec<Tag> {
        if let Some(source) = self.source.as_ref().filter(|_| !self.watches_tables) {
            let other = |tag: &Tag| source.spell(tag).filter(|spelled| spelled != tag);
            tags.extend(tags.iter().filter(|tag| !tag.is_own()).filter_map(other).collect::<Vec<_>>());
        }
        tags
    }

    fn check_settles(&self) -> Result<()> {
        let fault = "with log = false no write to the database is logged, so there is nothing to settle or to take \
                     a token for: use invalidate, a strict read, or the log";
        if self.logs_writes { Ok(()) } else { Err(Error::Config(fault.into())) }
    }
}

fn token(position: Position) -> Token {
    // A read compares only the epoch and the order, and the token stays short under many transactions.
    let position = Position { horizon: position.order(), pending: Vec::new(), ..position };
    Token(Some(Claim { stamp: Stamp { position, relations: Vec::new() }, miss: None }))
}

impl Node {
    /// Call after a commit. Once it returns, no strict or bounded cache that follows the log gives the older
    /// value, on any node. Calls at the same time share the work.
    ///
    /// The write has committed whatever this returns. See [`Error::Unsettled`].
    ///
    /// ```
    /// # use freshline_core::Error;
    /// # freshline_testkit::example(async |node, _| {
    /// match node.settle().await {
    ///     Err(Error::Unsettled { wait, .. }) => tokio::time::sleep(wait).await,
    ///     settled => drop(settled?),
    /// }
    /// # Ok(()) });
    /// ```
    pub async fn settle(&self) -> Result<Token> {
        self.context.check_settles()?;
        self.context.settle().await.map(token)
    }

    /// Call after a commit. A read that is given the token, on any node, reflects the commit. It is the
    /// cheaper form of [`settle`](Self::settle), for one user's own writes.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, names| {
    /// let token = node.token().await?;
    /// let name = names.read(&7).after(token).await?;
    /// # Ok(()) });
    /// ```
    pub async fn token(&self) -> Result<Token> {
        self.context.check_settles()?;
        within(CALL, "reading the log's position", self.context.follower.log.position()).await.map(token)
    }

    /// A tag as users write it, in the spelling that the log uses. A column that no cache is keyed by gives
    /// its whole table.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, _| {
    /// let tag = node.resolve(&"notes.id = 7".parse()?)?;
    /// assert_eq!(tag.to_string(), "notes.id=7");
    /// # Ok(()) });
    /// ```
    pub fn resolve(&self, tag: &Tag) -> Result<Tag> {
        let context = &self.context;
        let text = tag.to_string();
        if text.starts_with("@freshline:") || text.len() > limits::TAG_BYTES || text.contains('\0') {
            let most = limits::TAG_BYTES;
            return Err(Error::Input(format!(
                "a tag has at most {most} bytes and no NUL, and is not @freshline:…"
            )));
        }
        if tag.is_own() {
            return Ok(tag.clone());
        }
        let resolved = context.resolve(tag).or_else(|error| match error {
            Error::Config(_) => context.resolve(&Tag::table(tag.table_name())),
            _ => Err(error),
        });
        Ok(resolved?.tag)
    }

    /// Voids all that depends on these tags, on every node and in both tiers, and settles that.
    ///
    /// ```
    /// # use freshline_core::Tag;
    /// # freshline_testkit::example(async |node, _| {
    /// node.invalidate([Tag::row("notes", "id", 7), Tag::own("prices", "eu")]).await?;
    /// # Ok(()) });
    /// ```
    pub async fn invalidate(&self, tags: impl IntoIterator<Item = Tag>) -> Result<()> {
        self.invalidate_as(tags.into_iter().collect(), Origin::Application).await
    }

    /// An operator's emergency invalidation: the same, recorded with who did it, when and why.
    ///
    /// ```
    /// # use freshline_core::Tag;
    /// # freshline_testkit::example(async |node, _| {
    /// node.invalidate_by([Tag::table("prices")], "on-call", "the import was wrong").await?;
    /// assert_eq!(node.fleet().records(1).await?[0].actor, "on-call");
    /// # Ok(()) });
    /// ```
    pub async fn invalidate_by(
        &self,
        tags: impl IntoIterator<Item = Tag>,
        actor: &str,
        reason: &str,
    ) -> Result<()> {
        if [actor, reason]
            .iter()
            .any(|text| text.trim().is_empty() || text.len() > 4096 || text.contains('\0'))
        {
            return Err(Error::Input(
                "give an actor and a reason, each of 1 to 4096 bytes with no NUL".into(),
            ));
        }
        let origin = Origin::Operator { actor: actor.to_owned(), reason: reason.to_owned() };
        self.invalidate_as(tags.into_iter().collect(), origin).await
    }

    async fn invalidate_as(&self, tags: Vec<Tag>, origin: Origin) -> Result<()> {
        let context = &self.context;
        let tags = context.with_spellings(tags.iter().map(|tag| self.resolve(tag)).collect::<Result<_>>()?);
        let invalidations: Vec<_> = tags.into_iter().map(|tag| Invalidation { tag, version: None }).collect();
        if invalidations.is_empty() {
            return Ok(());
        }
        context.append(&invalidations, &origin).await?;
        let position = context.settle().await?;
        // A settle does not wait for a node that is not registered yet, and this may be one.
        if !context.follower.history.reaches(&position) {
            context.follower.catch_up().await.map_err(|cause| context.unsettled(&cause))?;
        }
        Ok(())
    }

    /// Takes an event from any bus, and voids what it makes stale. Repeats and reordering do no harm.
    ///
    /// The event goes through the log, so one node is enough to tell. An entry that already holds its
    /// version is spared, if its cache has a `version_column`. On an error, apply the event again.
    ///
    /// ```
    /// # use freshline_core::{Event, EventOutcome};
    /// # freshline_testkit::example(async |node, _| {
    /// let event = Event::row("notes", "id", 7).version(3);
    /// assert_eq!(node.apply(&event).await?, EventOutcome::Miss);
    /// # Ok(()) });
    /// ```
    pub async fn apply(&self, event: &Event) -> Result<EventOutcome> {
        let (context, tags) = (&self.context, event.tags()?);
        let caches = context.open_caches();
        // No cache can depend on a table that is not watched, so an event about one is a miss.
        let resolved =
            tags.iter().map(|tag| self.resolve(tag)).filter(|tag| !matches!(tag, Err(Error::Config(_))));
        let tags = context.with_spellings(resolved.collect::<Result<_>>()?);
        // An event that names a note does not name its account. With no trigger to do so, a cache that is
        // keyed by account must go whole.
        let missed =
            caches.iter().filter(|_| !context.watches_tables).filter_map(|cache| cache.missed_by(&tags));
        let invalidations: Vec<_> =
            (tags.iter().map(|tag| Invalidation { tag: tag.clone(), version: event.version }))
                .chain(missed.map(|tag| Invalidation { tag, version: None }))
                .collect();
        if !invalidations.is_empty() {
            context.append(&invalidations, &Origin::Node).await?;
            context.follower.catch_up().await?;
        }
        let outcome = caches.iter().map(|cache| cache.outcome_of(&tags)).max().unwrap_or(EventOutcome::Miss);
        context.count(outcome.as_str(), 1);
        tracing::debug!(table = event.table, %outcome, "event");
        Ok(outcome)
    }
}
