//! Whatever voids an entry on the nodes purges it in the CDN, with a subscriber that lists no table.

use freshline_testkit::{Database, Varnish, eventually, free_port, on_both_databases};
use reqwest::Client;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Child;

use crate::Folder;

on_both_databases!(each_kind_of_invalidation_purges, a_changed_definition_purges);

const CACHES: &str = "
    [caches.note]
    query = 'SELECT id FROM notes WHERE id = $1 AND version > 0'
    ttl = '1h'
    downstream = { cdn = '1h' } # of note
    [caches.price]
    depends_on = ['@prices = $1']
    ttl = '1h'
    downstream = { cdn = '1h' }
    [caches.lazy]
    query = 'SELECT id FROM unwatched WHERE id = $1'
    ttl = '1h'
    freshness = 'ttl'
    downstream = { cdn = '1h' }
    [caches.member]
    query = 'SELECT id FROM notes WHERE id = $1 AND account_id = $2'
    ttl = '1h'";

struct Site {
    folder: Folder,
    varnish: Varnish,
    client: Client,
    origin: String,
    server: Child,
    _relay: Child,
}

impl Site {
    async fn start(database: &Database) -> Self {
        #[allow(deprecated, reason = "it is the one provider that is built")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let port = free_port();
        let varnish = Varnish::start(port).await;
        let config = format!(
            "[server]\nhttp = '127.0.0.1:{port}'\ndrain_delay = '0s'\n{CACHES}\n\
             [subscribers.cdn]\nurl = '{}'\nmethod = 'PURGE'\nheaders = {{ xkey = '{{{{tags}}}}' }}\nrepeat_after = '1s'\n",
            varnish.url()
        );
        database
            .execute("CREATE TABLE unwatched (id bigint PRIMARY KEY); INSERT INTO unwatched VALUES (1)")
            .await;
        let folder = Folder::install(database, &config).await;
        database.execute("INSERT INTO notes (id) VALUES (1), (2)").await;
        let (server, _relay) = (folder.spawn("serve"), folder.spawn("relay"));
        let site = Self {
            folder,
            varnish,
            client: Client::new(),
            origin: format!("http://127.0.0.1:{port}"),
            server,
            _relay,
        };
        eventually("the server is ready", async || site.status("note/1").await == Some(200)).await;
        site
    }

    /// The server's own answer.
    async fn status(&self, path: &str) -> Option<u16> {
        Some(
            self.client.get(format!("{}/v1/caches/{path}", self.origin)).send().await.ok()?.status().as_u16(),
        )
    }

    /// The number of the request that fetched Varnish's copy, if it has one.
    async fn copy(&self, path: &str) -> Option<String> {
        let response =
            self.client.get(format!("{}/v1/caches/{path}", self.varnish.url())).send().await.unwrap();
        Some(response.headers()["x-varnish"].to_str().unwrap().split_once(' ')?.1.to_owned())
    }

    /// Lets Varnish keep `path`, and checks that `cause` makes it drop that copy.
    async fn is_purged_by(&self, what: &str, path: &str, cause: impl Future) {
        self.folder.delivered().await;
        let mut before = None;
        eventually("Varnish keeps it", async || {
            before = self.copy(path).await;
            before.is_some()
        })
        .await;
        cause.await;
        eventually(&format!("{what} purges"), async || self.copy(path).await != before).await;
    }

    async fn invalidate(&self, body: Value) {
        let sent = self.client.post(format!("{}/v1/invalidate", self.origin)).json(&body).send();
        sent.await.unwrap().error_for_status().unwrap();
    }

    fn edit(&self, old: &str, new: &str) {
        let path = self.folder.0.path().join("freshline.toml");
        let config = std::fs::read_to_string(&path).unwrap();
        assert!(config.contains(old));
        std::fs::write(path, config.replace(old, new)).unwrap();
    }
}

async fn each_kind_of_invalidation_purges(database: Database) {
    let site = Site::start(&database).await;
    let price = format!("{}/v1/caches/price/eu", site.origin);
    let token = site.client.get(&price).send().await.unwrap().headers()["freshline-token"].clone();
    site.client.put(price).header("freshline-token", token).body("1").send().await.unwrap();
    let event = json!({"events": [{"table": "@prices", "key": {"value": "eu"}}]});
    site.is_purged_by("an event about an own tag", "price/eu", site.invalidate(event)).await;

    site.is_purged_by("a write", "note/1", database.execute("UPDATE notes SET version = 2 WHERE id = 1"))
        .await;
    site.folder.delivered().await;
    eventually("Varnish keeps another", async || site.copy("note/2").await.is_some()).await;
    let bystander = site.copy("note/2").await;
    for body in
        [json!({"tags": ["@cache:note=1"]}), json!({"events": [{"table": "notes", "key": {"id": 1}}]})]
    {
        site.is_purged_by(&body.to_string(), "note/1", site.invalidate(body.clone())).await;
    }
    assert_eq!(site.copy("note/2").await, bystander);
    let unwatched = site.invalidate(json!({"tags": ["unwatched.id=1"]}));
    site.is_purged_by("the tag of a table with no trigger", "lazy/1", unwatched).await;
    for tag in ["@cache:note", "@*", "@downstream"] {
        site.is_purged_by(tag, "note/1", site.invalidate(json!({"tags": [tag]}))).await;
    }
}

async fn a_changed_definition_purges(database: Database) {
    let mut site = Site::start(&database).await;
    site.is_purged_by("a reloaded query", "note/1", async { site.edit("version > 0", "version >= 1") }).await;

    database.execute("CREATE VIEW shown AS SELECT id, version FROM notes WHERE version > 0").await;
    site.edit("FROM notes WHERE id = $1 AND version >= 1", "FROM shown WHERE id = $1 AND version > 0");
    site.folder.report("install").await;
    let status = format!("{}/v1/status", site.origin);
    let report = async || site.client.get(&status).send().await.unwrap().text().await.unwrap();
    eventually("the view is read", async || report().await.contains("FROM shown")).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let replace =
        "BEGIN; DROP VIEW shown; CREATE VIEW shown AS SELECT id, version FROM notes WHERE id > 1; COMMIT";
    site.is_purged_by("a replaced view", "note/1", database.execute(replace)).await;

    site.is_purged_by("a server's exit", "note/2", async {
        crate::process::signal(&site.server, Signal::TERM)
    })
    .await;
    site.server.wait().await.unwrap();
    site.server = site.folder.spawn("serve");
    eventually("the server is back", async || site.status("note/2").await == Some(200)).await;

    let restart = async {
        crate::process::signal(&site.server, Signal::KILL);
        eventually("the server is gone", async || site.status("note/2").await.is_none()).await;
        site.edit("# of note", "\nguard = 'member($1, $viewer)'");
        let _guarded = site.folder.spawn("serve");
        eventually("the guard is in force", async || site.status("note/2").await == Some(404)).await;
    };
    site.is_purged_by("a restart with a new guard", "note/2", restart).await;
}

#[tokio::test]
async fn a_cache_is_not_kept_until_the_installed_subscriber_follows_its_tables() {
    let database = Database::sqlite().await;
    let site = Site::start(&database).await;
    database.execute("CREATE TABLE news (id bigint PRIMARY KEY); INSERT INTO news VALUES (1)").await;
    let news =
        "[caches.news]\nquery = 'SELECT id FROM news WHERE id = $1'\nttl = '1h'\n#later\n[caches.member]";
    site.edit("[caches.member]", news);
    site.folder.report("install").await;
    site.edit("#later", "downstream = { cdn = '1h' }");
    eventually("the server asks for install", async || site.folder.log().contains("no CDN may keep them"))
        .await;
    assert_eq!([site.copy("news/1").await, site.copy("news/1").await], [None, None]);
    site.folder.report("install").await;
    site.is_purged_by("a write", "news/1", database.execute("DELETE FROM news")).await;
}
