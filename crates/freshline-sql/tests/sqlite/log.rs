use std::sync::Arc;

use freshline_core::backend::{Columns, Invalidation, Log};
use freshline_core::{Error, Tag, limits};
use freshline_sql::{Requirements, TableWatch};
use freshline_testkit::log_suite::Harness;

use crate::{App, NOTES, notes_setup};

impl Harness for App {
    async fn start() -> Self {
        let app = App::new(NOTES);
        app.install(&Requirements::default()).await;
        app
    }

    async fn open(&self) -> Arc<dyn Log> {
        self.connect().await.log().unwrap()
    }

    async fn prune_everything(&self) {
        App::prune_everything(self).await;
    }
}

freshline_testkit::log_suite!(App);

/// The tags that `sql` logs, each with the version that it carries.
async fn logged(app: &App, log: &dyn Log, sql: &str) -> String {
    let from = log.position().await.unwrap();
    app.run(sql);
    let poll = log.poll(Some(&from), None).await.unwrap();
    assert_eq!(poll.floor, None);
    let changes = poll.changes.iter();
    let mut tags: Vec<_> = changes
        .map(|it| it.version.map_or(it.tag.to_string(), |version| format!("{}@{version}", it.tag)))
        .collect();
    tags.sort();
    tags.dedup();
    tags.join(" ").replace("notes.", "")
}

#[tokio::test]
async fn triggers_log_old_and_new_tags_and_only_raised_versions() {
    let app = App::new(NOTES);
    let log = app.install(&notes_setup()).await.log().unwrap();
    for (sql, expected) in [
        ("UPDATE notes SET version = 2 WHERE id = 1", "account_id=1@2 id=1@2"),
        ("UPDATE notes SET version = 3, account_id = 2 WHERE id = 1", "account_id=1 account_id=2 id=1@3"),
        ("UPDATE notes SET version = 1 WHERE id = 1", "account_id=2 id=1"),
        ("UPDATE notes SET title = title", ""),
        ("INSERT INTO notes (id) VALUES (9)", "account_id= id=9"),
        ("INSERT OR IGNORE INTO notes (id) VALUES (9)", ""),
        (
            "INSERT INTO notes (id) VALUES (2) ON CONFLICT (id) DO UPDATE SET version = 5",
            "account_id=1@5 id=2@5",
        ),
        ("BEGIN; DELETE FROM notes; ROLLBACK", ""),
        ("DELETE FROM notes WHERE id = 2", "account_id=1 id=2"),
    ] {
        assert_eq!(logged(&app, &*log, sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn a_transaction_too_large_to_track_gives_its_whole_table_and_spares_others() {
    let app = App::new(NOTES);
    let mut setup = notes_setup();
    setup.watches.insert("accounts".into(), TableWatch::default());
    let log = app.install(&setup).await.log().unwrap();
    for rows in [limits::POLL_CHANGES / 2 + 1, limits::POLL_CHANGES + 1] {
        let sql = format!(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
             INSERT INTO notes (account_id) SELECT 1 FROM n;
             UPDATE accounts SET name = random() WHERE id = 2"
        );
        assert_eq!(logged(&app, &*log, &sql).await, "accounts.id=2 notes");
    }
}

#[tokio::test]
async fn rows_deleted_from_the_log_by_hand_set_a_floor() {
    let app = App::new(NOTES);
    let log = app.install(&notes_setup()).await.log().unwrap();
    for damage in ["WHERE id = (SELECT max(id) - 1 FROM _cf_freshline_log)", "", ""] {
        let from = log.position().await.unwrap();
        app.run(&format!("UPDATE notes SET title = random(); DELETE FROM _cf_freshline_log {damage}"));
        let poll = log.poll(Some(&from), None).await.unwrap();
        assert!(poll.floor.is_some() && poll.position.horizon > from.horizon);
    }
}

#[tokio::test]
async fn a_position_from_before_a_restore_is_not_confirmed_when_its_id_is_reused() {
    let mut app = App::new(NOTES);
    let log = app.install(&notes_setup()).await.log().unwrap();
    let backup = app.path.with_extension("backup");
    app.db.backup("main", &backup, None::<fn(_)>).unwrap();
    app.run("UPDATE notes SET title = 'lost' WHERE id = 1");
    let lost = log.position().await.unwrap();
    app.db.restore("main", &backup, None::<fn(_)>).unwrap();
    app.run("UPDATE notes SET title = 'kept' WHERE id = 2");

    let poll = log.poll(Some(&lost), None).await.unwrap();
    assert_eq!((poll.position.epoch, poll.position.horizon), (lost.epoch, lost.horizon));
    assert!(poll.floor.is_some() && !log.confirms(&lost).await.unwrap());
}

#[tokio::test]
async fn tags_resolve_as_people_type_them() {
    let app = App::new(NOTES);
    let log = app.install(&notes_setup()).await.log().unwrap();
    log.poll(None, None).await.unwrap();
    let resolve = |text: &str| log.triggers().unwrap().resolve(&text.parse().unwrap());
    assert_eq!(resolve("main.NOTES.\"Id\" = 007").unwrap().tag, Tag::row("notes", "id", 7));
    assert!(matches!(resolve("notes.id=seven"), Err(Error::Input(_))));
    for unwatched in ["accounts", "notes.slug=a", "notes.nope=1", "nope"] {
        assert!(matches!(resolve(unwatched), Err(Error::Config(_))), "{unwatched}");
    }
}

#[tokio::test]
async fn tags_appended_in_the_applications_transaction_share_its_fate() {
    let app = App::new(NOTES);
    let database = app.install(&Requirements::default()).await;
    let (log, tag) = (database.log().unwrap(), Tag::own("prices", "'eu'"));
    let sql = database.append_sql(&[Invalidation { tag: tag.clone(), version: Some(3) }]);
    let from = log.position().await.unwrap();
    for end in ["ROLLBACK", "COMMIT"] {
        app.run("BEGIN");
        app.db.execute(&sql.text, rusqlite::params_from_iter(&sql.parameters)).unwrap();
        app.run(end);
    }
    let changes = log.poll(Some(&from), None).await.unwrap().changes;
    let found: Vec<_> = changes.into_iter().map(|it| (it.tag, it.version, it.columns)).collect();
    assert_eq!(found, [(tag, Some(3), Columns::ALL)]);
}

#[tokio::test]
async fn following_and_relaying_never_write_to_the_applications_file() {
    let app = App::new(NOTES);
    let database = app.install(&notes_setup()).await;
    let (log, outbox) = (database.log().unwrap(), database.outbox().unwrap());
    // While the application holds the write lock, any write of Freshline's would fail.
    app.run("UPDATE notes SET title = 'x'; BEGIN IMMEDIATE");
    log.poll(None, None).await.unwrap();
    log.prune().await.unwrap();
    log.operations().reply("q", freshline_core::backend::NodeId(1), "a").await.unwrap();
    assert!(outbox.claim("search", 1, std::time::Duration::from_secs(5)).await.unwrap());
    let batch = outbox.fetch(&crate::subscription(), None, 10).await.unwrap();
    assert!(outbox.acknowledge("search", 1, &batch.cursor).await.unwrap());
    assert_eq!(database.install(&notes_setup()).await.unwrap().changes, [""; 0]);
}
