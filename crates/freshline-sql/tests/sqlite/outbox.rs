use std::sync::Arc;
use std::time::Duration;

use freshline_core::Tag;
use freshline_core::backend::{Invalidation, Origin, Outbox, Subscription};
use freshline_sql::{Database, Requirements};
use serde_json::{Value, json};

use crate::{App, NOTES, notes_setup, subscription};

const HOLD: Duration = Duration::from_secs(600);

struct Relay {
    app: App,
    database: Database,
    outbox: Arc<dyn Outbox>,
    setup: Requirements,
}

impl Relay {
    async fn start(subscription: Subscription) -> Self {
        let (app, setup) =
            (App::new(NOTES), Requirements { subscriptions: vec![subscription], ..notes_setup() });
        let database = app.install(&setup).await;
        let outbox = database.outbox().unwrap();
        outbox.verify(&setup.subscriptions[0]).await.unwrap();
        assert!(outbox.claim("search", 1, HOLD).await.unwrap());
        Self { app, database, outbox, setup }
    }

    /// Runs `sql`, and acknowledges everything. Gives each event's key and version.
    async fn after(&self, sql: &str) -> Value {
        self.app.run(sql);
        let mut events = Vec::new();
        loop {
            let batch = self.outbox.fetch(&self.setup.subscriptions[0], None, 2).await.unwrap();
            events.extend(batch.deliveries.iter().map(|it| json!([it.event.key, it.event.version])));
            assert!(self.outbox.acknowledge("search", 1, &batch.cursor).await.unwrap());
            if !batch.more {
                return events.into();
            }
        }
    }
}

#[tokio::test]
async fn events_are_keyed_by_the_primary_key() {
    let relay = Relay::start(subscription()).await;
    for (sql, expected) in [
        ("UPDATE notes SET version = 2", json!([[{"id": 1}, 2], [{"id": 2}, 2]])),
        (
            "UPDATE notes SET id = 9007199254740993 WHERE id = 2",
            json!([[{"id": 2}, null], [{"id": "9007199254740993"}, null]]),
        ),
        ("REPLACE INTO notes (id, slug) VALUES (3, 'one')", json!([[{"id": 1}, null], [{"id": 3}, null]])),
        ("BEGIN; DELETE FROM notes; ROLLBACK", json!([])),
    ] {
        assert_eq!(relay.after(sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn a_delivery_repeats_until_acknowledged_and_names_every_tag() {
    let relay = Relay::start(subscription()).await;
    relay.app.run("DELETE FROM notes WHERE id = 2");
    let first = relay.outbox.fetch(&subscription(), None, 10).await.unwrap();
    assert_eq!(
        first.deliveries[0].tags,
        [Tag::row("notes", "account_id", 1).id(), Tag::row("notes", "id", 2).id()]
    );
    assert!(first.deliveries[0].event.at.as_ref().is_some_and(|at| at.ends_with('Z')));
    assert_eq!(relay.outbox.fetch(&subscription(), None, 10).await.unwrap().deliveries, first.deliveries);
    assert_eq!(relay.outbox.fetch(&subscription(), Some(&first.cursor), 10).await.unwrap().deliveries, []);

    relay.outbox.report("search", "it answered 500").await.unwrap();
    let status = relay.outbox.subscribers().await.unwrap().remove(0);
    assert_eq!(
        (status.pending, status.served, status.last_error.as_deref()),
        (1, true, Some("it answered 500"))
    );
    relay.after("").await;
    let status = relay.outbox.subscribers().await.unwrap().remove(0);
    assert_eq!((status.pending, status.delivered_at.is_some(), status.last_error), (0, true, None));
}

#[tokio::test]
async fn by_and_columns_choose_the_key_and_the_updates() {
    let (by, columns) = (vec!["account_id".into(), "slug".into()], vec!["TITLE".into()]);
    let relay = Relay::start(Subscription { by, columns, ..subscription() }).await;
    assert_eq!(relay.after("UPDATE notes SET views = 1, version = 2").await, json!([]));
    assert_eq!(
        relay.after("UPDATE notes SET slug = 'it''s, é' WHERE id = 1").await,
        json!([[{"account_id": 1, "slug": "one"}, null], [{"account_id": 1, "slug": "it's, é"}, null]])
    );
    let too_long = "UPDATE notes SET slug = hex(zeroblob(5000)) WHERE id = 1";
    assert_eq!(relay.after(too_long).await, json!([[{}, null]]));
    assert!(relay.outbox.verify(&subscription()).await.is_err());
}

#[tokio::test]
async fn subscribers_hear_the_application_but_not_other_nodes() {
    let relay =
        Relay::start(Subscription { tables: vec!["notes".into(), "@prices".into()], ..subscription() }).await;
    let tags = [Tag::row("notes", "id", 7), Tag::row("notes", "account_id", 1), Tag::own("prices", "eu")];
    for origin in [Origin::Node, Origin::Application] {
        let invalidations = tags.clone().map(|tag| Invalidation { tag, version: None });
        relay.database.log().unwrap().append(&invalidations, &origin).await.unwrap();
    }
    assert_eq!(relay.after("").await, json!([[{"id": 7}, null], [{}, null], [{"value": "eu"}, null]]));
}

#[tokio::test]
async fn one_relay_at_a_time_serves_a_subscriber() {
    let Relay { outbox, app: _app, .. } = Relay::start(subscription()).await;
    let cursor = outbox.fetch(&subscription(), None, 1).await.unwrap().cursor;
    assert!(
        !outbox.claim("search", 2, HOLD).await.unwrap()
            && !outbox.acknowledge("search", 2, &cursor).await.unwrap()
    );
    outbox.release("search", 1).await.unwrap();
    assert!(outbox.claim("search", 2, Duration::ZERO).await.unwrap());
    assert!(
        outbox.claim("search", 1, HOLD).await.unwrap()
            && !outbox.acknowledge("search", 2, &cursor).await.unwrap()
    );
}

#[tokio::test]
async fn pruning_waits_a_day_for_a_subscriber_and_then_tells_it_that_anything_changed() {
    let relay = Relay::start(subscription()).await;
    for (hours, expected) in [(23, json!([[{"id": 1}, null], [{"id": 2}, null]])), (25, json!([[{}, null]]))]
    {
        relay.app.run(&format!(
            "UPDATE notes SET title = random(); UPDATE _cf_freshline_log SET at = at - {hours} * 3600000"
        ));
        relay.app.prune_everything().await;
        assert_eq!(relay.after("").await, expected);
    }
    relay.after("UPDATE notes SET title = 'read'").await;
    relay.app.prune_everything().await;
    assert_eq!(relay.app.number("SELECT count(*) FROM _cf_freshline_log"), 1);
    assert_eq!(relay.after("").await, json!([]));
}

#[tokio::test]
async fn a_trigger_that_was_off_or_an_emptied_log_is_never_silence() {
    let (relay, whole) = (Relay::start(subscription()).await, json!([{}, null]));
    assert_eq!(relay.after("DROP TRIGGER freshline_notes_update").await[0], whole);
    relay.database.install(&relay.setup).await.unwrap();
    assert_eq!(relay.after("").await[0], whole);

    relay.app.run("DROP TRIGGER freshline_notes_update; UPDATE notes SET title = 'unseen'");
    relay.database.install(&relay.setup).await.unwrap();
    assert_eq!(relay.after("").await[0], whole);

    assert_eq!(relay.after("DELETE FROM notes; DELETE FROM _cf_freshline_log").await[0], whole);
    assert_ne!(relay.after("INSERT INTO notes (id) VALUES (1)").await, json!([]));
}
