//! Opens a node's caches, finds them again, and gives them new policies.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::{Configured, Context, Node};
use crate::cache::{AnyCache, Code, Inner};
use crate::{Cache, CacheBuilder, CacheConfig, Error, Json, Key, Parts, Policy, Result, Value};

#[derive(Default)]
pub(super) struct Caches {
    pub(super) configured: Arc<Configured>,
    /// Kept by the node, so that opening one again finds its entries.
    queries: Vec<Arc<dyn AnyCache>>,
    /// Kept by their handles.
    computed: Vec<Weak<dyn AnyCache>>,
}

impl Caches {
    fn open(&self) -> impl Iterator<Item = Arc<dyn AnyCache>> {
        self.queries.iter().cloned().chain(self.computed.iter().rev().filter_map(Weak::upgrade))
    }

    fn query<K: Key, V: Value>(&mut self, node: &Arc<Context>, name: &str) -> Result<Arc<Inner<K, V>>> {
        let (policy, query) = self.configured.query(name)?;
        let named = self.queries.iter().filter(|cache| cache.is_named(name)).cloned();
        if let Some(open) =
            named.map(|cache| cache as Arc<dyn Any + Send + Sync>).find_map(|any| any.downcast().ok())
        {
            return Ok(open);
        }
        let cache = Inner::new(node, policy, Some(query), None)?;
        self.queries.push(cache.clone());
        Ok(cache)
    }
}

impl Context {
    pub(super) fn open_caches(&self) -> Vec<Arc<dyn AnyCache>> {
        self.caches.lock().open().collect()
    }

    /// The cache that answers as the guard `name`.
    pub(crate) fn guard(self: &Arc<Self>, name: &str) -> Result<Arc<dyn AnyCache>> {
        let mut caches = self.caches.lock();
        if caches.configured.query(name).is_ok() {
            return Ok(caches.query::<Parts, Json>(self, name)?);
        }
        let mut computed = caches.computed.iter().rev().filter_map(Weak::upgrade);
        let guard = computed.find(|cache| cache.is_named(name));
        guard.ok_or_else(|| {
            Error::Config(format!("its guard {name:?} is not open: build that cache, and keep it"))
        })
    }

    /// Finds a dependency that is not watched now, and not at the first load.
    pub(super) fn check_dependencies(&self, policy: &Policy) -> Result<()> {
        for template in policy.config.depends_on.iter().flatten() {
            match self.depend(template.tag()) {
                // The text `$1` stands where a key's part will.
                Err(Error::Input(_)) if template.parameter().is_some() => {}
                Err(error) => return Err(policy.blame(Error::Config(format!("depends_on: {error}")))),
                Ok(_) => {}
            }
        }
        Ok(())
    }
}

impl Node {
    /// Starts to describe a cache whose values the application computes.
    ///
    /// ```
    /// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
    /// # freshline_testkit::example(async |node, _| {
    /// let titles = node.cache::<u64, String>("title").ttl(MINUTE).build()?;
    /// # Ok(()) });
    /// ```
    pub fn cache<K: Key, V: Value>(&self, name: &str) -> CacheBuilder<K, V> {
        CacheBuilder::new(self.clone(), name)
    }

    /// Opens the configuration's query cache `name`. Rows are decoded into `V` by column name: use a `Vec` for
    /// `rows = "many"`, or [`Json`] for the text. Opening it again with the same types gives the same entries.
    ///
    /// ```no_run
    /// # freshline_testkit::example(async |node, _| {
    /// #[derive(Clone, serde::Serialize, serde::Deserialize)]
    /// struct Note {
    ///     id: i64,
    ///     title: String,
    /// }
    /// let notes = node.query::<i64, Vec<Note>>("account-notes")?.get(&3).await?;
    /// # Ok(()) });
    /// ```
    pub fn query<K: Key, V: Value>(&self, name: &str) -> Result<Cache<K, V>> {
        let cache = self.context.caches.lock().query(&self.context, name)?;
        Ok(Cache::new(self.clone(), cache))
    }

    pub(crate) fn open<K: Key, V: Value>(&self, name: &str, code: Code<K, V>) -> Result<Cache<K, V>> {
        let mut caches = self.context.caches.lock();
        let policy = caches.configured.with_code(name, code.config.clone())?;
        self.context.check_dependencies(&policy)?;
        if let Some(guard) = &policy.guard {
            let open = caches.open().find(|cache| cache.is_named(&guard.cache)).map(|cache| cache.policy());
            let configured = caches.configured.policies.get(&guard.cache);
            if configured.is_some_and(|guard| guard.config.query.is_some() && !guard.is_guard) {
                let fault = "guard names a query cache, which must know that it is one: set guard in the configuration";
                return Err(policy.blame(Error::Config(fault.into())));
            }
            policy.check_guard(open.as_ref().or(configured))?;
        }
        let cache = Inner::new(&self.context, policy, None, Some(code))?;
        caches.computed.retain(|cache| cache.strong_count() > 0);
        caches.computed.push(Arc::downgrade(&cache) as Weak<dyn AnyCache>);
        Ok(Cache::new(self.clone(), cache))
    }

    /// The policy of each cache in the configuration, by name.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, _| {
    /// for (name, policy) in node.policies() {
    ///     println!("{name} lives {:?}", policy.ttl());
    /// }
    /// # Ok(()) });
    /// ```
    pub fn policies(&self) -> BTreeMap<String, Policy> {
        self.context.caches.lock().configured.policies.clone()
    }

    /// Gives the caches new settings, with no restart. On an error nothing changes.
    ///
    /// A cache keeps its entries unless what defines its values changed, or its TTL got shorter.
    ///
    /// ```
    /// # use freshline_core::CacheConfig;
    /// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
    /// # freshline_testkit::example(async |node, names| {
    /// let shorter = CacheConfig { ttl: Some(MINUTE.into()), ..Default::default() };
    /// node.reload(&[("name".to_string(), shorter)].into()).await?;
    /// assert_eq!(names.policy().ttl(), MINUTE);
    /// # Ok(()) });
    /// ```
    pub async fn reload(&self, caches: &BTreeMap<String, CacheConfig>) -> Result<()> {
        let context = &self.context;
        let _alone = context.reloading.lock().await;
        let before = context.caches.lock().configured.clone();
        let configured = Configured::plan(context, caches, &before).await?;
        if context.watches_tables {
            // So that the history knows the relations of new queries before their first load.
            context.follower.catch_up().await?;
        }
        configured.policies.values().try_for_each(|policy| context.check_dependencies(policy))?;
        let mut caches = context.caches.lock();
        let steps: Vec<_> =
            caches.open().map(|cache| cache.plan_reload(&configured)).collect::<Result<_>>()?;
        steps.into_iter().for_each(|step| step());
        caches.configured = Arc::new(configured);
        Ok(())
    }
}
