//! A cache as applications hold it.

use std::fmt;
use std::sync::Arc;

use tokio_util::sync::DropGuard;

use super::loader::{Answer, Load, Loader};
use super::request::Request;
use super::setup::{Basis, Demand};
use super::{AnyCache, Inner, Value};
use crate::entry::Content;
use crate::{BoxError, Error, Key, Node, Policy, Result, Tag, Token};

/// A cache from `K` to `V`. Clones are cheap, and share the entries.
///
/// ```
/// # use std::time::Duration;
/// # freshline_testkit::example(async |node, _| {
/// let names = node.cache::<u64, String>("user").ttl(Duration::from_secs(600)).build()?;
///
/// let load = |name: &'static str| move |_| async move { std::io::Result::Ok(name.to_string()) };
/// assert_eq!(names.get_or_load(&7, load("Ada")).await?.as_deref(), Some("Ada"));
/// assert_eq!(names.get_or_load(&7, load("Grace")).await?.as_deref(), Some("Ada"));
/// names.invalidate(&7).await?;
/// assert_eq!(names.get_or_load(&7, load("Grace")).await?.as_deref(), Some("Grace"));
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Cache<K: Key, V: Value> {
    inner: Arc<Inner<K, V>>,
    node: Node,
    /// Ends the loads in flight when the last handle goes. The node owns a query cache, which has none.
    _stop: Option<Arc<DropGuard>>,
}

impl<K: Key, V: Value> Cache<K, V> {
    pub(crate) fn new(node: Node, inner: Arc<Inner<K, V>>) -> Self {
        Self { _stop: inner.coded.as_ref().map(|_| Arc::new(inner.tasks.stop_on_drop())), inner, node }
    }

    /// The key's value, or `None` when it is absent or not visible.
    ///
    /// ```
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.get(&7).await?.as_deref(), Some("Ada"));
    /// # Ok(()) });
    /// ```
    #[inline]
    pub fn get(&self, key: &K) -> impl Future<Output = Result<Option<V>>> + Send {
        self.inner.get(key, || None)
    }

    /// Like [`get`](Self::get), with this call's own loader. `load` runs only if no entry and no other
    /// call's load will do, and then runs to its end even if this call is dropped. Now and then the auditor
    /// also runs the `load` of a hit, in the background, to compare its value with the stored one.
    ///
    /// ```
    /// # freshline_testkit::example(async |_, names| {
    /// let name = names.get_or_load(&8, |_| async { std::io::Result::Ok("Grace".to_string()) }).await?;
    /// assert_eq!(name.as_deref(), Some("Grace"));
    /// # Ok(()) });
    /// ```
    #[inline]
    pub fn get_or_load<F, A, E>(
        &self,
        key: &K,
        load: impl FnOnce(Load<K>) -> F + Send + 'static,
    ) -> impl Future<Output = Result<Option<V>>> + Send
    where
        F: Future<Output = Result<A, E>> + Send + 'static,
        A: Into<Answer<V>>,
        E: Into<BoxError>,
    {
        self.inner.get(key, || Some(Loader::once(load)))
    }

    /// The values of many keys, in order, with one barrier and batched loads. Any key's error is the call's.
    ///
    /// ```
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.get_many(&[7, 8, 9]).await?.len(), 3);
    /// # Ok(()) });
    /// ```
    pub async fn get_many(&self, keys: &[K]) -> Result<Vec<Option<V>>> {
        self.read_many(keys).await.into_iter().map(|read| Ok(read?.value)).collect()
    }

    /// A read that gives its outcome too, and can be made strict, given a viewer or a token, or sent past
    /// the cache.
    ///
    /// ```
    /// # freshline_testkit::example(async |_, names| {
    /// let read = names.read(&7).strict().await?;
    /// println!("{} from {}, {:?} old", read.outcome(), read.tier(), read.age());
    /// # Ok(()) });
    /// ```
    pub fn read<'a>(&'a self, key: &'a K) -> Request<'a, K, V> {
        Request { cache: &self.inner, keys: key, demand: Demand::NONE }
    }

    /// The same for many keys, with one result for each.
    ///
    /// ```
    /// # use freshline_core::Outcome;
    /// # freshline_testkit::example(async |_, names| {
    /// for read in names.read_many(&[7, 8]).strict().await {
    ///     assert_eq!(read?.outcome(), Outcome::MissBuilt);
    /// }
    /// # Ok(()) });
    /// ```
    pub fn read_many<'a>(&'a self, keys: &'a [K]) -> Request<'a, K, V, [K]> {
        Request { cache: &self.inner, keys, demand: Demand::NONE }
    }

    /// Loads these keys into both tiers, unless they are current there.
    ///
    /// ```
    /// # use freshline_core::Outcome;
    /// # freshline_testkit::example(async |_, names| {
    /// names.warm(&[7, 8]).await?;
    /// assert_eq!(names.read(&8).await?.outcome(), Outcome::HitCurrent);
    /// # Ok(()) });
    /// ```
    pub async fn warm(&self, keys: &[K]) -> Result<()> {
        self.inner.warm(keys).await
    }

    /// Stores a value that the caller computed after a read gave [`Error::Miss`] with `token`. `None` stores
    /// absence. It is an [`Error::Conflict`] if a dependency has changed since.
    ///
    /// ```
    /// # use freshline_core::Error;
    /// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
    /// # freshline_testkit::example(async |node, _| {
    /// let totals = node.cache::<u64, u32>("total").ttl(MINUTE).build()?;
    /// if let Err(Error::Miss(token)) = totals.get(&7).await {
    ///     totals.fill(&7, Some(42), *token).await?;
    /// }
    /// assert_eq!(totals.get(&7).await?, Some(42));
    /// # Ok(()) });
    /// ```
    pub async fn fill(&self, key: &K, value: Option<V>, token: impl Into<Token>) -> Result<()> {
        self.fill_with_tags(key, value, token, &[]).await
    }

    /// Like [`fill`](Self::fill), for a value that also depends on `tags`, which the caller learned while it computed.
    /// They count from the miss, as [`Load::depends_on`](crate::Load::depends_on) counts from the start of a load.
    pub async fn fill_with_tags(
        &self,
        key: &K,
        value: Option<V>,
        token: impl Into<Token>,
        tags: &[Tag],
    ) -> Result<()> {
        let filled =
            self.inner.fill(key, value.map_or(Content::Absent, Content::Found), token.into(), tags).await;
        filled.map_err(|error| self.inner.setup.load().policy.blame(error))
    }

    /// The tag that stands for this key's entry, for [`Node::invalidate`] or a transaction of one's own.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, names| {
    /// node.invalidate([names.tag(&7)?, names.tag(&8)?]).await?;
    /// # Ok(()) });
    /// ```
    pub fn tag(&self, key: &K) -> Result<Tag> {
        let setup = self.inner.setup.load();
        let named =
            setup.bind(&self.inner.node, key.to_parts()).map_err(|error| setup.policy.blame(error))?;
        Ok(setup.key_tag(&named))
    }

    /// Voids the key's entry on every node, in both tiers, and in any load that is in flight.
    ///
    /// ```
    /// # use freshline_core::Outcome;
    /// # freshline_testkit::example(async |_, names| {
    /// names.get(&7).await?;
    /// names.invalidate(&7).await?;
    /// assert_eq!(names.read(&7).await?.outcome(), Outcome::StaleRebuilt);
    /// # Ok(()) });
    /// ```
    pub async fn invalidate(&self, key: &K) -> Result<()> {
        self.node.invalidate([self.tag(key)?]).await
    }

    /// Voids every entry of this cache, in the same way.
    ///
    /// ```
    /// # use freshline_core::Outcome;
    /// # freshline_testkit::example(async |_, names| {
    /// names.get(&7).await?;
    /// names.invalidate_all().await?;
    /// assert_eq!(names.read(&7).await?.outcome(), Outcome::StaleRebuilt);
    /// # Ok(()) });
    /// ```
    pub async fn invalidate_all(&self) -> Result<()> {
        let tag = self.inner.setup.load().tag.clone();
        self.node.invalidate([tag]).await
    }

    /// Runs `write`, which must commit, makes every node see it, and loads the key's new value into both tiers.
    ///
    /// If `write` fails, this gives its error as [`Error::Load`]. Any other error comes after the commit, and
    /// says so. If only the reload fails, the next read loads, and this still succeeds.
    ///
    /// ```
    /// # use freshline_core::Outcome;
    /// # freshline_testkit::example(async |_, names| {
    /// # let rename = async |_: u64, _: &str| std::io::Result::Ok(());
    /// names.write_through(&7, rename(7, "Ada")).await?;
    /// assert_eq!(names.read(&7).await?.outcome(), Outcome::HitCurrent);
    /// # Ok(()) });
    /// ```
    pub async fn write_through<T, E>(&self, key: &K, write: impl Future<Output = Result<T, E>>) -> Result<T>
    where
        E: Into<BoxError>,
    {
        let tag = self.tag(key)?;
        let written = write.await.map_err(|error| Error::Load(error.into().into()))?;
        // Triggers announce every write that can change a query's rows. A loader may read more than tables.
        if self.inner.node.watches_tables
            && self.inner.has_query()
            && self.inner.setup.load().basis == Basis::Log
        {
            self.node.settle().await?;
            // No settle waits for a node with only strict caches. A load from before this node has heard of
            // the write would carry a stamp that the write overtakes.
            self.inner.node.follower.catch_up().await.ok();
        } else {
            self.node.invalidate([tag]).await.map_err(|error| error.at("the write has committed"))?;
        }
        if let Err(error) = self.warm(std::slice::from_ref(key)).await {
            tracing::debug!(%error, "a written value was not reloaded");
        }
        Ok(written)
    }

    /// The cache's settings now.
    ///
    /// ```
    /// # use freshline_core::Freshness;
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.policy().freshness(), Freshness::Strict);
    /// # Ok(()) });
    /// ```
    pub fn policy(&self) -> Policy {
        self.inner.policy()
    }
}

impl<K: Key, V: Value> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(&self.inner.setup.load().policy.name).finish()
    }
}
