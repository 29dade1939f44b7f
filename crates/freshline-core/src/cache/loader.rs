//! What a hand-written loader is given, and what it may answer.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use smallvec::SmallVec;

use super::hit::Lack;
use super::scope::Scope;
use super::{Cache, Request, Value};
use crate::{BoxError, Error, Key, Result, Tag, Version};

/// A loader's answer. A plain value, or an `Option` of one, converts by itself.
///
/// ```
/// # use freshline_core::{Answer, Outcome};
/// # freshline_testkit::example(async |_, names| {
/// let hidden = names.get_or_load(&8, |_| async { std::io::Result::Ok(Answer::Hidden) }).await?;
/// assert_eq!((hidden, names.read(&8).await?.outcome()), (None, Outcome::NotVisible));
/// # Ok(()) });
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Answer<V> {
    /// The value.
    Found(V),
    /// There is no such record. This is remembered for `negative_ttl`.
    Absent,
    /// The record may not be shown. Reads are `not-visible`, and the old value leaves both tiers.
    Hidden,
    /// The source still has [`Load::previous_version`], so the stored value stands.
    NotModified,
}

impl<V> From<V> for Answer<V> {
    fn from(value: V) -> Self {
        Self::Found(value)
    }
}

impl<V> From<Option<V>> for Answer<V> {
    fn from(value: Option<V>) -> Self {
        value.map_or(Self::Absent, Self::Found)
    }
}

/// One key's load, as its loader sees it.
///
/// A loader reads other caches of the same node through it. The value then inherits what theirs depend on, and
/// lives no longer than they do. A cycle is an error. Clone it to read from another task.
///
/// ```
/// # use freshline_core::Load;
/// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
/// # freshline_testkit::example(async |node, names| {
/// let greetings = node.cache::<u64, String>("greeting").ttl(MINUTE).build()?;
/// let inner = names.clone();
/// let greet = move |load: Load<u64>| async move {
///     load.get(&inner, load.key()).await.map(|name| name.map(|name| format!("Hello, {name}")))
/// };
/// assert_eq!(greetings.get_or_load(&7, greet).await?.as_deref(), Some("Hello, Ada"));
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Load<K> {
    pub(super) key: K,
    pub(super) previous: Option<Version>,
    pub(super) scope: Arc<Scope>,
    pub(super) index: usize,
}

impl<K> Load<K> {
    /// The key to load.
    ///
    /// ```
    /// # freshline_testkit::example(async |_, names| {
    /// let name = names.get_or_load(&8, |load| async move { std::io::Result::Ok(format!("user {}", load.key())) });
    /// assert_eq!(name.await?.as_deref(), Some("user 8"));
    /// # Ok(()) });
    /// ```
    pub fn key(&self) -> &K {
        &self.key
    }

    /// Reads another cache for this load, from any task or thread. The read is strict.
    ///
    /// ```
    /// # use freshline_core::{BoxError, Outcome};
    /// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
    /// # freshline_testkit::example(async |node, names| {
    /// let (cards, inner) = (node.cache::<u64, String>("card").ttl(MINUTE).build()?, names.clone());
    /// cards.get_or_load(&7, |load| async move {
    ///     let name = tokio::spawn(async move { load.get(&inner, &7).await });
    ///     Ok::<_, BoxError>(name.await??)
    /// }).await?;
    /// assert_eq!(cards.read(&7).await?.outcome(), Outcome::HitCurrent);
    /// names.invalidate(&7).await?;
    /// assert!(cards.get(&7).await.is_err(), "the card went with the name");
    /// # Ok(()) });
    /// ```
    pub async fn get<Q: Key, V: Value>(&self, cache: &Cache<Q, V>, key: &Q) -> Result<Option<V>> {
        Ok(self.read(cache, key).await?.value)
    }

    /// Like [`get`](Self::get), with a loader for the other cache: see [`Cache::get_or_load`].
    pub async fn get_or_load<Q: Key, V: Value, F, A, E>(
        &self,
        cache: &Cache<Q, V>,
        key: &Q,
        load: impl FnOnce(Load<Q>) -> F + Send + 'static,
    ) -> Result<Option<V>>
    where
        F: Future<Output = Result<A, E>> + Send + 'static,
        A: Into<Answer<V>>,
        E: Into<BoxError>,
    {
        let Request { cache, keys: key, demand } = self.read(cache, key);
        Ok(cache.read_on(key, Lack::Other, demand, Some(Loader::once(load))).await?.value)
    }

    /// Like [`get`](Self::get), as a [`Request`], which can name a viewer and gives the outcome.
    pub fn read<'a, Q: Key, V: Value>(&self, cache: &'a Cache<Q, V>, key: &'a Q) -> Request<'a, Q, V> {
        cache.read(key).for_loader(&self.scope)
    }

    /// The same for many keys, with one result for each.
    pub fn read_many<'a, Q: Key, V: Value>(
        &self,
        cache: &'a Cache<Q, V>,
        keys: &'a [Q],
    ) -> Request<'a, Q, V, [Q]> {
        cache.read_many(keys).for_loader(&self.scope)
    }

    /// The version of the stored value, for a conditional request. See [`Answer::NotModified`].
    /// A value that was invalidated, or whose dependency changed, offers none.
    ///
    /// ```
    /// # use freshline_core::{Answer, Version};
    /// # freshline_testkit::example(async |_, names| {
    /// names.get_or_load(&8, |load| async move {
    ///     let etag = Version::from("etag-1");
    ///     if load.previous_version() == Some(&etag) {
    ///         return std::io::Result::Ok(Answer::NotModified);
    ///     }
    ///     load.version(etag);
    ///     Ok(Answer::Found("Grace".to_string()))
    /// }).await?;
    /// # Ok(()) });
    /// ```
    pub fn previous_version(&self) -> Option<&Version> {
        self.previous.as_ref()
    }

    /// Gives the value's version. Read both in one snapshot, or the version first.
    ///
    /// ```
    /// # use freshline_core::Version;
    /// # freshline_testkit::example(async |_, names| {
    /// names.get_or_load(&8, |load| async move {
    ///     load.version(3);
    ///     std::io::Result::Ok("Grace".to_string())
    /// }).await?;
    /// assert_eq!(names.read(&8).await?.version(), Some(&Version::Number(3)));
    /// # Ok(()) });
    /// ```
    pub fn version(&self, version: impl Into<Version>) {
        self.scope.note(self.index, |notes| notes.version = Some(version.into()));
    }

    /// Adds a dependency that the loader has only now learned. It counts from the start of the load, so the
    /// order of reading and declaring does not matter. One that is not watched fails the load.
    ///
    /// ```
    /// # use freshline_core::{Outcome, Tag};
    /// # freshline_testkit::example(async |node, names| {
    /// names.get_or_load(&8, |load| async move {
    ///     load.depends_on(Tag::row("teams", "id", 3));
    ///     std::io::Result::Ok("Grace, of team 3".to_string())
    /// }).await?;
    /// node.invalidate([Tag::row("teams", "id", 3)]).await?;
    /// assert_eq!(names.read(&8).await?.outcome(), Outcome::StaleRebuilt);
    /// # Ok(()) });
    /// ```
    pub fn depends_on(&self, tag: Tag) {
        self.scope.note(self.index, |notes| notes.tags.push(tag));
    }

    /// Lets this value live no longer than `ttl` from the start of the load.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # freshline_testkit::example(async |_, names| {
    /// names.get_or_load(&8, |load| async move {
    ///     load.shorten_ttl(Duration::from_secs(5));
    ///     std::io::Result::Ok("Guest".to_string())
    /// }).await?;
    /// # Ok(()) });
    /// ```
    pub fn shorten_ttl(&self, ttl: Duration) {
        self.scope.note(self.index, |notes| notes.ttl = Some(notes.ttl.map_or(ttl, |was| was.min(ttl))));
    }
}

type One<K, V> = dyn Fn(Load<K>) -> BoxFuture<'static, Result<Answer<V>>> + Send + Sync;
type Many<K, V> = dyn Fn(Vec<Load<K>>) -> BoxFuture<'static, Result<Vec<Answer<V>>>> + Send + Sync;
pub(super) type Probe<K> = dyn Fn(Vec<K>) -> BoxFuture<'static, Result<Vec<Option<Version>>>> + Send + Sync;

#[derive(Clone)]
pub(super) enum Loader<K, V> {
    One(Arc<One<K, V>>),
    Many(Arc<Many<K, V>>),
}

impl<K: 'static, V: 'static> Loader<K, V> {
    pub(super) fn one<F, A, E>(load: impl Fn(Load<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<A, E>> + Send + 'static,
        A: Into<Answer<V>>,
        E: Into<BoxError>,
    {
        Self::One(Arc::new(move |key| {
            load(key).map(|answer| answer.map(A::into).map_err(Error::load)).boxed()
        }))
    }

    /// A loader for one call, which starts at most one load.
    pub(super) fn once<F, A, E>(load: impl FnOnce(Load<K>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<A, E>> + Send + 'static,
        A: Into<Answer<V>>,
        E: Into<BoxError>,
    {
        let load = parking_lot::Mutex::new(Some(load));
        Self::one(move |key| {
            let loading = load.lock().take().map(|load| load(key));
            async move { loading.ok_or("the call's loader has already run")?.await.map_err(E::into) }
        })
    }

    pub(super) fn many<F, A, E>(load: impl Fn(Vec<Load<K>>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<A>, E>> + Send + 'static,
        A: Into<Answer<V>>,
        E: Into<BoxError>,
    {
        Self::Many(Arc::new(move |keys| {
            let answers = load(keys).map_ok(|answers| answers.into_iter().map(A::into).collect());
            answers.map(|answers| answers.map_err(Error::load)).boxed()
        }))
    }

    /// Runs the loader. One that takes a key at a time is only ever given one.
    pub(super) async fn call(
        &self,
        keys: usize,
        nth: impl Fn(usize) -> Load<K>,
    ) -> Result<SmallVec<[Answer<V>; 1]>> {
        match self {
            Self::Many(load) => Ok(load((0..keys).map(nth).collect()).await?.into()),
            Self::One(load) => Ok([load(nth(0)).await?].into()),
        }
    }
}
