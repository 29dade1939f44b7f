//! The hidden first lines of this crate's examples. Each example runs in a process of its own.

/// Opens an example with what it may take for granted. It must end with `# Ok(()) }` and a closing fence.
macro_rules! example {
    () => {
        r#"```
# use freshline::{Config, Freshline};
# #[tokio::main(flavor = "current_thread")]
# async fn main() -> Result<(), freshline::BoxError> {"#
    };
    // The current folder has `notes.db` and a `freshline.toml` for it.
    (files) => {
        concat!(
            $crate::example::example!(),
            r#"
# let folder = tempfile::tempdir()?;
# std::env::set_current_dir(&folder)?;
# rusqlite::Connection::open("notes.db")?.execute_batch(
#     "CREATE TABLE notes (id INTEGER PRIMARY KEY, account_id INTEGER, title TEXT, version INTEGER);
#      INSERT INTO notes VALUES (7, 1, 'Draft', 3)",
# )?;
# std::fs::write("freshline.toml", "
#     source.url = 'sqlite:notes.db'
#     caches.note = { query = 'SELECT id, title FROM notes WHERE id = $1', ttl = '5m' }
#     subscribers.search = { url = 'http://127.0.0.1:9200/changed', tables = ['notes'] }
# ")?;"#
        )
    };
    // And `admin` has connected to it.
    (admin) => {
        concat!(
            $crate::example::example!(files),
            r#"
# let admin = Freshline::builder().config(Config::load("freshline.toml")?).admin().await?;"#
        )
    };
    // And it is installed, with a running `node` and an sqlx `pool`.
    (node) => {
        concat!(
            $crate::example::example!(admin),
            r#"
# admin.install().await?;
# let node = admin.clone().start().await?;
# let pool = sqlx::SqlitePool::connect("sqlite:notes.db").await?;"#
        )
    };
    // `test` is a test node, and `notes` its one query cache.
    (test) => {
        concat!(
            $crate::example::example!(),
            r#"
# use serde_json::{Value, json};
# let config = Config::parse("caches.note = { query = 'SELECT title FROM notes WHERE id = $1', ttl = '5m' }")?;
# let test = freshline::TestNode::start(config).await?;
# let notes = test.query::<i64, Value>("note")?;"#
        )
    };
}
pub(crate) use example;
