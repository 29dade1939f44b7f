//! What `check` says that a purge achieves.

use freshline_testkit::Database;

#[tokio::test]
async fn a_purge_shortens_the_stated_staleness_of_each_cache_that_the_log_proves() {
    let database = Database::sqlite().await;
    database.execute(&format!("{}; CREATE TABLE accounts (id bigint PRIMARY KEY)", crate::SCHEMA)).await;
    let probe = "version_query = 'SELECT version FROM notes WHERE id = $1'";
    for (cache, subscriber, within) in [
        ("", "tables = ['notes', 'Accounts']", "15s 300ms"),
        ("", "tables = ['notes']", "15s 300ms"),
        ("", "", "15s 300ms"),
        ("", "tables = ['notes', 'accounts']\ncolumns = ['id']", "15s 300ms"),
        ("freshness = 'ttl'", "tables = ['notes', 'accounts']", "1h 1m"),
        (probe, "tables = ['notes', 'accounts']", "1h"),
    ] {
        let text = format!(
            "[caches.note]\nttl = '1m'\ndownstream = {{ cdn = '1h' }}\n{cache}\n\
             query = 'SELECT slug FROM notes JOIN accounts ON accounts.id = account_id WHERE notes.id = $1'\n\
             [subscribers.cdn]\nurl = 'http://127.0.0.1/{{{{tags}}}}'\n{subscriber}"
        );
        let admin = crate::setup::builder(&database.url(), &text).admin().await.unwrap();
        admin.install().await.unwrap();
        let check = admin.check().await.unwrap();
        assert_eq!(check.caches[0].subscribers[0].within.to_string(), within, "{cache} {subscriber}");
    }
}
