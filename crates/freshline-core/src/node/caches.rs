//! Opens a node's caches, finds them again, and gives them new policies.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use super::revisions::{Revision, Revisions};
use super::{Configured, Context, Node};
use crate::cache::{AnyCache, Code, Inner, cache_tag};
use crate::{Cache, CacheBuilder, CacheConfig, Error, Json, Key, Parts, Policy, Result, Tag, Value};

#[derive(Default)]
pub(super) struct Caches {
    pub(super) configured: Arc<Configured>,
    /// Every cache that was opened, oldest first. One that code declares is kept only by its handles.
    opened: Vec<Weak<dyn AnyCache>>,
    /// The configuration's query caches, which the node keeps so that opening one again finds its entries.
    kept: Vec<Arc<dyn AnyCache>>,
    revisions: Revisions,
}

impl Caches {
    /// Newest first.
    fn open(&self) -> impl Iterator<Item = Arc<dyn AnyCache>> {
        self.opened.iter().rev().filter_map(Weak::upgrade).filter(|cache| !cache.is_closed())
    }

    /// The open caches, but for those that a reload has removed.
    fn in_force(&self) -> impl Iterator<Item = Arc<dyn AnyCache>> {
        self.open().filter(|cache| !cache.is_removed())
    }

    fn check_guard(&self, policy: &Policy) -> Result<()> {
        let Some(guard) = &policy.guard else { return Ok(()) };
        let named = self.in_force().filter(|cache| cache.is_named(&guard.cache));
        self.configured.check_guard(policy, &named.map(|cache| cache.policy()).collect::<Vec<_>>())
    }

    fn add(&mut self, node: &Context, cache: &Arc<impl AnyCache>) {
        self.opened.retain(|cache| cache.strong_count() > 0);
        self.opened.push(Arc::downgrade(cache) as _);
        let policy = cache.policy();
        if self.revisions.insert(Revision::of(&policy)) {
            node.void_caches([policy.name.as_str()]);
        }
        node.count_caches(self.revisions.len());
    }

    fn query<K: Key, V: Value>(&mut self, node: &Arc<Context>, name: &str) -> Result<Arc<Inner<K, V>>> {
        let (policy, query) =
            self.configured.find_query(name).ok_or_else(|| self.configured.no_such_query(name))?;
        let named = self.kept.iter().filter(|cache| cache.is_named(name)).cloned();
        if let Some(open) = named.into_iter().find_map(typed) {
            return Ok(open);
        }
        let cache = Inner::new(node, policy.clone(), Some(query.clone()), None)?;
        self.add(node, &cache);
        self.kept.push(cache.clone());
        Ok(cache)
    }

    /// Gives every open cache its settings from `configured`. On an error nothing changes.
    pub(super) fn adopt(&mut self, node: &Context, configured: Configured) -> Result<()> {
        let reloads: Vec<_> =
            self.open().map(|cache| cache.plan_reload(&configured)).collect::<Result<_>>()?;
        let in_force: Vec<Policy> = reloads.iter().filter_map(|reload| reload.policy.clone()).collect();
        for policy in &in_force {
            // A guard that the application has dropped is missing either way, and must not block every reload.
            let fault = configured.check_guard(policy, &in_force);
            let before = || self.in_force().find(|cache| cache.is_named(&policy.name));
            if fault.is_err() && before().is_none_or(|cache| self.check_guard(&cache.policy()).is_ok()) {
                return fault;
            }
        }
        reloads.into_iter().for_each(|reload| (reload.apply)());

        self.revisions = Revisions::default();
        for policy in configured.policies.values().chain(in_force.iter().rev()) {
            self.revisions.insert(Revision::of(policy));
        }
        node.count_caches(self.revisions.len());
        // An open cache has voided its own dependents. One that was never opened here can have some too, which
        // came from the shared tier.
        let open: BTreeSet<_> = in_force.iter().map(|policy| &policy.name).collect();
        let changed =
            self.configured.policies.iter().filter(|(name, before)| {
                !open.contains(name) && !self.revisions.contains(&Revision::of(before))
            });
        node.void_caches(changed.map(|(name, _)| name.as_str()));

        self.kept = self.in_force().filter(|cache| cache.has_query()).collect();
        self.configured = Arc::new(configured);
        Ok(())
    }
}

fn typed<K: Key, V: Value>(cache: Arc<dyn AnyCache>) -> Option<Arc<Inner<K, V>>> {
    (cache as Arc<dyn Any + Send + Sync>).downcast().ok()
}

impl Context {
    pub(super) fn open_caches(&self) -> Vec<Arc<dyn AnyCache>> {
        self.caches.lock().in_force().collect()
    }

    /// The cache that answers as the guard `name` of `guarded`.
    pub(crate) fn guard(self: &Arc<Self>, guarded: &Policy, name: &str) -> Result<Arc<dyn AnyCache>> {
        let mut caches = self.caches.lock();
        // The guard may have been built, or built anew, since the guarded cache was checked.
        caches.check_guard(guarded)?;
        if caches.configured.find_query(name).is_some() {
            return Ok(caches.query::<Parts, Json>(self, name)?);
        }
        let named: Vec<_> = caches.in_force().filter(|cache| cache.is_named(name)).collect();
        let fault = match &named[..] {
            [guard] => return Ok(guard.clone()),
            [] => "is not open: build that cache, and keep it",
            _ => "could be either of two open caches: rename one",
        };
        Err(Error::Config(format!("its guard {name:?} {fault}")))
    }

    /// Whether the caches that a value was built from are this node's too.
    pub(crate) fn has_revisions(&self, revisions: &[Revision]) -> bool {
        revisions.iter().all(|revision| self.caches.lock().revisions.contains(revision))
    }

    /// A node with one cache is spared the work of keeping caches apart.
    fn count_caches(&self, caches: usize) {
        self.gate.share_among(caches);
        self.spawns.set_needed(caches > 1);
    }

    fn void_caches<'a>(&self, names: impl IntoIterator<Item = &'a str>) {
        let tags: Vec<_> = names.into_iter().map(|name| cache_tag(name).id()).collect();
        if !tags.is_empty() {
            self.follower.history.void(tags, false);
        }
    }

    /// Refuses a dependency that the log is to prove, and that nothing would ever write to the log.
    pub(crate) fn check_announced(&self, tag: &Tag) -> Result<()> {
        if tag.is_own() || !self.refuses_tables {
            return Ok(());
        }
        Err(Error::Config(format!(
            "it depends on the table {}, but this node has no database, so no write would reach it: give the node \
             its database, or set source.log = false if you announce every change with invalidate or apply",
            tag.table_name()
        )))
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
    /// A cache that the database refuses for now opens all the same. Its reads fail until the database takes it.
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
        // What the configuration declares, `install` can still add. Nothing will add what only code declares.
        if caches.configured.policies.get(name).is_none_or(|written| written.config.depends_on.is_none()) {
            self.context.check_dependencies(&policy)?;
        }
        caches.check_guard(&policy)?;
        let is_twin = |cache: Arc<dyn AnyCache>| cache.is_named(name) && typed::<K, V>(cache).is_some();
        if caches.in_force().any(is_twin) {
            let fault = "it is already open with these types, and two caches of one name would read each other's \
                         shared entries: clone the first handle, or use another name";
            return Err(policy.blame(Error::Config(fault.into())));
        }
        let cache = Inner::new(&self.context, policy, None, Some(code))?;
        caches.add(&self.context, &cache);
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
    /// A cache keeps its entries unless what defines its values changed, or its TTL got shorter. One that the
    /// database refuses is no error: it raises an alarm, and its reads fail until the database takes it.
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
        self.context.reload(Policy::all(caches)?).await
    }
}
