use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use super::scope::Scope;
use super::setup::Demand;
use super::{Inner, Value};
use crate::{Key, Part, Read, Result, Token};

/// A read that can still ask for more than its cache promises. Await it.
///
/// Made by [`Cache::read`](super::Cache::read), and for many keys by [`Cache::read_many`](super::Cache::read_many).
///
/// ```
/// # freshline_testkit::example(async |node, names| {
/// let token = node.token().await?;
/// let read = names.read(&7).viewer(42).after(token).await?;
/// # Ok(()) });
/// ```
#[must_use = "a read does nothing until it is awaited"]
pub struct Request<'a, K: Key, V: Value, Keys: ?Sized = K> {
    pub(super) cache: &'a Arc<Inner<K, V>>,
    pub(super) keys: &'a Keys,
    pub(super) demand: Demand,
}

impl<K: Key, V: Value, Keys: ?Sized> Request<'_, K, V, Keys> {
    pub(super) fn for_loader(mut self, loader: &Arc<Scope>) -> Self {
        self.demand.parent = Some(loader.clone());
        self.strict()
    }

    /// Reflects every commit that finished before this read began, whatever the cache's freshness.
    ///
    /// ```
    /// # freshline_testkit::example(async |_, names| {
    /// let name = names.read(&7).strict().await?.into_value();
    /// # Ok(()) });
    /// ```
    pub fn strict(mut self) -> Self {
        self.demand.bound = std::time::Duration::ZERO;
        self
    }

    /// Asks the source, and neither reads nor writes any tier. A guard is still asked, in the same way.
    ///
    /// ```
    /// # use freshline_core::Tier;
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.read(&7).bypass().await?.tier(), Tier::Source);
    /// # Ok(()) });
    /// ```
    pub fn bypass(mut self) -> Self {
        self.demand.bypass = true;
        self
    }

    /// Reflects every write before `token`, which may be its text. It takes a barrier only if this node is
    /// behind. Several tokens add up. Caches that the log does not prove, by `"ttl"` or by a probe,
    /// ignore it.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, names| {
    /// let cookie = node.token().await?.to_string();
    /// let name = names.read(&7).after(cookie).await?.into_value();
    /// # Ok(()) });
    /// ```
    pub fn after(mut self, token: impl Into<Token>) -> Self {
        self.demand.follow(token.into());
        self
    }

    /// Says who the answer is for. A cache with a guard refuses a read that does not.
    ///
    /// ```
    /// # use freshline_core::{CacheConfig, Load, Outcome};
    /// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
    /// # freshline_testkit::example(async |node, _| {
    /// let is_member = |load: Load<(u64, u64)>| async move { std::io::Result::Ok(load.key().1 == 42) };
    /// let members = node.cache::<_, bool>("member").ttl(MINUTE).loader(is_member).build()?;
    /// let config = CacheConfig { guard: Some("member($1, $viewer)".into()), ..Default::default() };
    /// let drafts = node.cache::<u64, String>("draft").config(config).ttl(MINUTE).build()?;
    /// assert_eq!(drafts.read(&7).viewer(43).await?.outcome(), Outcome::NotVisible);
    /// # Ok(()) });
    /// ```
    pub fn viewer(mut self, viewer: impl std::fmt::Display) -> Self {
        self.demand.viewer = Some(Part::new(viewer));
        self
    }
}

impl<'a, K: Key, V: Value> IntoFuture for Request<'a, K, V> {
    type Output = Result<Read<V>>;
    type IntoFuture = Reading<'a, K, V>;

    fn into_future(self) -> Reading<'a, K, V> {
        Reading { request: Some(self), waiting: None }
    }
}

impl<'a, K: Key, V: Value> IntoFuture for Request<'a, K, V, [K]> {
    type Output = Vec<Result<Read<V>>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.cache.read_many(self.keys, self.demand))
    }
}

/// The future of one read. It allocates only if memory cannot answer at once.
///
/// ```
/// # use freshline_core::Reading;
/// # use std::time::Duration;
/// # freshline_testkit::example(async |_, names| {
/// let reading: Reading<'_, u64, String> = names.read(&7).into_future();
/// let read = tokio::time::timeout(Duration::from_secs(1), reading).await??;
/// # Ok(()) });
/// ```
#[must_use = "a read does nothing until it is awaited"]
pub struct Reading<'a, K: Key, V: Value> {
    request: Option<Request<'a, K, V>>,
    waiting: Option<BoxFuture<'a, Result<Read<V>>>>,
}

impl<K: Key, V: Value> Future for Reading<'_, K, V> {
    type Output = Result<Read<V>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(Request { cache, keys: key, demand }) = self.request.take() {
            match cache.full_hit(key, cache.at_once(), &demand) {
                Ok(read) => return Poll::Ready(Ok(read)),
                Err(lack) => self.waiting = Some(cache.read_on(key, lack, demand, None)),
            }
        }
        self.waiting.as_mut().map_or(Poll::Pending, |waiting| waiting.as_mut().poll(context))
    }
}
