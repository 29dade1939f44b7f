//! What code says about a cache whose values it computes.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};

use super::loader::{Answer, Load, Loader, Probe};
use super::transport::Equality;
use super::{Cache, Code, Value};
use crate::{BoxError, CacheConfig, Error, Freshness, Key, Node, Result, Version};

/// Describes a cache whose values the application computes. Made by [`Node::cache`].
///
/// The configuration's section of the same name wins over what is set here, so that operators can change a
/// policy without a rebuild.
///
/// ```
/// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
/// # freshline_testkit::example(async |node, _| {
/// let builder = node.cache::<u64, String>("title").ttl(MINUTE).depends_on(["notes.id = $1"]);
/// let titles = builder.loader(|_| async { std::io::Result::Ok("Notes".to_string()) }).build()?;
/// # Ok(()) });
/// ```
#[must_use = "a builder does nothing until `build`"]
pub struct CacheBuilder<K, V>(Description<K, V>);

/// What a [`CacheBuilder`] holds. Its `build` is the one that a call finds when the value has no `PartialEq`.
#[doc(hidden)]
pub struct Description<K, V> {
    node: Node,
    name: String,
    config: Result<CacheConfig>,
    loader: Option<Loader<K, V>>,
    prober: Option<Arc<Probe<K>>>,
}

impl<K: Key, V: Value> CacheBuilder<K, V> {
    pub(crate) fn new(node: Node, name: &str) -> Self {
        Self(Description {
            node,
            name: name.to_owned(),
            config: Ok(CacheConfig::default()),
            loader: None,
            prober: None,
        })
    }

    /// Sets any of the settings that a `[caches.NAME]` section has, but for `query`.
    ///
    /// ```
    /// # use freshline_core::{CacheConfig, Preset};
    /// # freshline_testkit::example(async |node, _| {
    /// let config = CacheConfig { preset: Some(Preset::Flags), shared: Some(false), ..Default::default() };
    /// let flags = node.cache::<String, bool>("flag").config(config).build()?;
    /// # Ok(()) });
    /// ```
    pub fn config(mut self, config: CacheConfig) -> Self {
        self.0.config = self.0.config.map(|before| config.or(before));
        self
    }

    /// The longest life of an entry. Required, here or in the configuration.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # freshline_testkit::example(async |node, _| {
    /// let titles = node.cache::<u64, String>("title").ttl(Duration::from_secs(600)).build()?;
    /// # Ok(()) });
    /// ```
    pub fn ttl(self, ttl: Duration) -> Self {
        self.config(CacheConfig { ttl: Some(ttl.into()), ..CacheConfig::default() })
    }

    /// How old an answer may be: a [`Freshness`] or a `Duration`. Strict by default.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
    /// # freshline_testkit::example(async |node, _| {
    /// let titles = node.cache::<u64, String>("title").ttl(MINUTE).freshness(Duration::from_secs(2)).build()?;
    /// # Ok(()) });
    /// ```
    pub fn freshness(self, freshness: impl Into<Freshness>) -> Self {
        self.config(CacheConfig { freshness: Some(freshness.into()), ..CacheConfig::default() })
    }

    /// What a value is made from: `["orders.customer_id = $1", "products"]`.
    ///
    /// ```
    /// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
    /// # freshline_testkit::example(async |node, _| {
    /// let builder = node.cache::<u64, u32>("total").ttl(MINUTE);
    /// let totals = builder.depends_on(["orders.customer_id = $1", "products"]).build()?;
    /// # Ok(()) });
    /// ```
    pub fn depends_on<'a>(mut self, templates: impl IntoIterator<Item = &'a str>) -> Self {
        match templates.into_iter().map(str::parse).collect() {
            Ok(templates) => {
                self.config(CacheConfig { depends_on: Some(templates), ..CacheConfig::default() })
            }
            Err(error) => {
                self.0.config = Err(Error::Config(format!("cache {:?}: depends_on: {error}", self.0.name)));
                self
            }
        }
    }

    /// Loads one key. It answers a value, an `Option` of one, or an [`Answer`].
    ///
    /// ```
    /// # use freshline_core::Load;
    /// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
    /// # freshline_testkit::example(async |node, _| {
    /// let square = |load: Load<u64>| async move { std::io::Result::Ok(load.key().pow(2)) };
    /// let squares = node.cache::<u64, u64>("square").ttl(MINUTE).loader(square).build()?;
    /// assert_eq!(squares.get(&3).await?, Some(9));
    /// # Ok(()) });
    /// ```
    pub fn loader<F, A, E>(self, load: impl Fn(Load<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<A, E>> + Send + 'static,
        A: Into<Answer<V>>,
        E: Into<BoxError>,
    {
        Self(Description { loader: Some(Loader::one(load)), ..self.0 })
    }

    /// Loads many keys in one call, in place of [`loader`](Self::loader). It answers each, in order.
    ///
    /// ```
    /// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
    /// # freshline_testkit::example(async |node, _| {
    /// let squares = node.cache::<u64, u64>("square").ttl(MINUTE).batch_loader(|loads| async move {
    ///     std::io::Result::Ok(loads.iter().map(|load| load.key().pow(2)).collect::<Vec<u64>>())
    /// });
    /// assert_eq!(squares.build()?.get_many(&[2, 3]).await?, [Some(4), Some(9)]);
    /// # Ok(()) });
    /// ```
    pub fn batch_loader<F, A, E>(self, load: impl Fn(Vec<Load<K>>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<A>, E>> + Send + 'static,
        A: Into<Answer<V>>,
        E: Into<BoxError>,
    {
        Self(Description { loader: Some(Loader::many(load)), ..self.0 })
    }

    /// Asks the source for the versions of many keys, in order, with `None` for an unknown one.
    ///
    /// Entries are then proved by their [version](Load::version), and not by the change log.
    ///
    /// ```
    /// # use freshline_core::Reason;
    /// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
    /// # freshline_testkit::example(async |node, _| {
    /// let pages = node.cache::<u64, String>("page").ttl(MINUTE).loader(|load| async move {
    ///     load.version("etag-1");
    ///     std::io::Result::Ok("Hello".to_string())
    /// });
    /// let pages = pages.probe(|keys| async move { std::io::Result::Ok(vec![Some("etag-1"); keys.len()]) }).build()?;
    /// pages.get(&7).await?;
    /// assert_eq!(pages.read(&7).await?.reason(), Reason::ProvedByVersion);
    /// # Ok(()) });
    /// ```
    pub fn probe<F, T, E>(self, probe: impl Fn(Vec<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<Option<T>>, E>> + Send + 'static,
        T: Into<Version>,
        E: Into<BoxError>,
    {
        let convert = |versions: Vec<Option<T>>| versions.into_iter().map(|one| one.map(T::into)).collect();
        let prober = move |keys| probe(keys).map_ok(convert).map(|all| all.map_err(Error::load)).boxed();
        Self(Description { prober: Some(Arc::new(prober)), ..self.0 })
    }
}

impl<K: Key, V: Value + PartialEq> CacheBuilder<K, V> {
    /// Checks the settings and opens the cache. Keep the handle: its entries go with its last clone.
    ///
    /// A value type with no `PartialEq` can be built too. But a struct or an enum is shared between nodes only if
    /// `==` shows that serde gives it back unchanged, so without it each node loads for itself.
    ///
    /// ```
    /// # use freshline_core::Error;
    /// # freshline_testkit::example(async |node, _| {
    /// let no_ttl = node.cache::<u64, String>("title").build();
    /// assert!(matches!(no_ttl, Err(Error::Config(_))));
    /// # Ok(()) });
    /// ```
    pub fn build(self) -> Result<Cache<K, V>> {
        self.0.open(Some(V::eq))
    }
}

impl<K: Key, V: Value> Description<K, V> {
    /// See [`CacheBuilder::build`].
    pub fn build(&self) -> Result<Cache<K, V>> {
        self.open(None)
    }

    fn open(&self, equality: Option<Equality<V>>) -> Result<Cache<K, V>> {
        let (config, loader, prober) = (self.config.clone()?, self.loader.clone(), self.prober.clone());
        self.node.open(&self.name, Code { config, loader, prober, equality })
    }
}

impl<K, V> Deref for CacheBuilder<K, V> {
    type Target = Description<K, V>;

    fn deref(&self) -> &Description<K, V> {
        &self.0
    }
}
