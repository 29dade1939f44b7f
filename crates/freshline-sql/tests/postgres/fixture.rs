//! A database with notes in it, and a follower that says what each poll found.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use freshline_core::backend::{Log, Poll, Query, QuerySpec, Row, Subscription};
use freshline_core::{Key, Result};
use freshline_sql::{Database, Requirements, Settings, TableWatch, connect};
use freshline_testkit::Postgres;
use serde_json::Value;

pub(crate) const NOTES: &str = "
    CREATE TABLE notes (id bigint PRIMARY KEY, account_id int, title text, views int DEFAULT 0, version int DEFAULT 1);
    INSERT INTO notes (id, account_id, title) VALUES (1, 10, 'one'), (2, 10, 'two'), (3, 20, 'three');";
pub(crate) const NOTE: &str = "SELECT id, title, version FROM notes WHERE id = $1";

pub(crate) fn spec(sql: &str) -> QuerySpec {
    QuerySpec { cache: "cache".into(), sql: sql.into(), ..QuerySpec::default() }
}

pub(crate) fn queries(sql: &[&str]) -> Requirements {
    Requirements { queries: sql.iter().map(|sql| spec(sql)).collect(), ..Requirements::default() }
}

/// The cache of [`NOTE`], and the subscriber `search` to its table.
pub(crate) fn with_subscriber() -> Requirements {
    let search = Subscription { name: "search".into(), tables: strings(&["notes"]), ..Default::default() };
    Requirements { subscriptions: vec![search], ..queries(&[NOTE]) }
}

/// Watches every column of `table`, with tags for those of `by`.
pub(crate) fn watching(table: &str, by: &[&str]) -> Requirements {
    let watch = TableWatch { by: strings(by), columns: Vec::new() };
    Requirements { watches: [(table.to_owned(), watch)].into(), ..Requirements::default() }
}

pub(crate) fn strings<C: FromIterator<String>>(texts: &[&str]) -> C {
    texts.iter().map(|text| (*text).to_owned()).collect()
}

pub(crate) async fn open(url: &str) -> Database {
    connect(&Settings::new(url)).await.unwrap()
}

pub(crate) async fn installed(schema: &str, setup: &Requirements) -> (Postgres, Database) {
    let server = Postgres::start().await;
    server.execute(schema).await;
    let database = open(&server.url()).await;
    database.install(setup).await.unwrap();
    (server, database)
}

pub(crate) async fn prune_everything(url: &str) {
    let database = connect(&Settings { log_retention: Duration::ZERO, ..Settings::new(url) }).await.unwrap();
    database.log().unwrap().prune().await.unwrap();
}

pub(crate) async fn count(server: &Postgres, from: &str) -> i64 {
    server.superuser().await.query_one(&format!("SELECT count(*) FROM {from}"), &[]).await.unwrap().get(0)
}

pub(crate) async fn load(query: &dyn Query, key: impl Key) -> Result<Row> {
    query.load(&[query.bind(&key.to_parts())?.key]).await?.remove(0).map(|loaded| loaded.row)
}

pub(crate) async fn value(query: &dyn Query, key: impl Key) -> Value {
    match load(query, key).await.unwrap() {
        Row::Found(text, _) => serde_json::from_slice(&text).unwrap(),
        other => panic!("{other:?}"),
    }
}

pub(crate) struct Follower {
    pub(crate) log: Arc<dyn Log>,
    pub(crate) last: Poll,
}

impl Follower {
    pub(crate) async fn new(database: &Database) -> Self {
        let log = database.log().unwrap();
        Self { last: log.poll(None, None).await.unwrap(), log }
    }

    /// Polls. A connection that was lost may cost one attempt.
    pub(crate) async fn poll(&mut self) -> &Poll {
        let from = Some(&self.last.position);
        self.last = match self.log.poll(from, None).await {
            Ok(poll) => poll,
            Err(_) => self.log.poll(from, None).await.unwrap(),
        };
        &self.last
    }

    /// The next poll continues from the last, and has exactly these tags.
    pub(crate) async fn expect(&mut self, tags: &[&str]) {
        let poll = self.poll().await;
        assert_eq!(poll.floor, None);
        let found: BTreeSet<_> = poll.changes.iter().map(|change| change.tag.to_string()).collect();
        assert_eq!(found, strings(tags));
    }

    /// Polls, and says whether the fingerprint of `table` changed.
    pub(crate) async fn voids(&mut self, table: &str) -> bool {
        let before = self.last.relations.get(table).copied();
        self.poll().await.relations.get(table).copied() != before
    }
}
