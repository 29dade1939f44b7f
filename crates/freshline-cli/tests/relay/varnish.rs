use std::time::{Duration, Instant};

use freshline_testkit::{Database, Proxy, Receiver, Varnish, eventually, free_port, on_both_databases};
use reqwest::{Client, Response, StatusCode};
use tokio::process::Child;

use crate::Folder;

on_both_databases!(
    a_retracted_note_leaves_the_cdn_within_the_window_even_if_a_fetch_is_in_flight,
    learned_and_joint_tags_are_purged,
);

/// Varnish, a proxy that can hold its fetches, the server, and a relay whose purges the test sees.
struct Site {
    database: Database,
    folder: Folder,
    varnish: Varnish,
    proxy: Proxy,
    purges: Receiver,
    client: Client,
    origin: String,
    _processes: [Child; 2],
}

impl Site {
    async fn start(database: Database, source: &str, freshness: &str, subscriber: &str) -> Self {
        #[allow(deprecated, reason = "it is the one provider that is built")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (port, purges, client) = (free_port(), Receiver::start().await, Client::new());
        let proxy = Proxy::start(port).await;
        let varnish = Varnish::start(proxy.port()).await;
        let (forwarder, target) = (client.clone(), varnish.url());
        purges.answer(move |call| {
            let purge = forwarder.request(call.method, &target).headers(call.headers).send();
            async { purge.await.unwrap().status() }
        });
        let cached = format!("ttl = '1h'\nfreshness = '{freshness}'\ndownstream = {{ cdn = '1h' }}");
        let config = format!(
            "{source}\n[server]\nhttp = '127.0.0.1:{port}'\n\
             [caches.note]\nquery = 'SELECT id FROM notes WHERE id = $1 AND published'\n{cached}\n\
             [caches.list]\nquery = 'SELECT id FROM notes WHERE account_id = $1 AND published ORDER BY id'\n\
             rows = 'many'\n{cached}\n\
             [caches.parent]\n\
             query = 'SELECT p.id FROM notes n JOIN notes p ON p.id = n.account_id WHERE n.id = $1 AND p.published'\n\
             {cached}\n\
             [caches.pair]\nquery = 'SELECT id FROM notes WHERE account_id = $1 AND published = true LIMIT 1'\n{cached}\n\
             [subscribers.cdn]\nurl = '{}'\nmethod = 'PURGE'\nheaders = {{ xkey = '{{{{tags}}}}' }}\n\
             tables = ['notes']\n{subscriber}",
            purges.url()
        );
        let folder = Folder::install(&database, &config).await;
        database.execute("INSERT INTO notes (id) VALUES (1), (2), (3)").await;
        let (_processes, origin) =
            ([folder.spawn("serve"), folder.spawn("relay")], format!("http://127.0.0.1:{port}"));
        let site = Self { database, folder, varnish, proxy, purges, client, origin, _processes };
        let ready = async || site.client.get(format!("{}/readyz", site.origin)).send().await;
        eventually("the server is ready", async || ready().await.is_ok_and(|it| it.status().is_success()))
            .await;
        site.purged().await;
        site
    }

    /// Waits until every purge has been repeated and acknowledged.
    async fn purged(&self) {
        self.folder.delivered().await;
    }

    async fn get(&self, path: &str) -> Response {
        self.client.get(format!("{}/v1/caches/{path}", self.varnish.url())).send().await.unwrap()
    }

    async fn cache(&self, path: &str) -> Response {
        eventually("Varnish holds the response", async || is_hit(&self.get(path).await)).await;
        self.get(path).await
    }

    async fn retract(&self, id: u32) -> Instant {
        self.database.execute(&format!("UPDATE notes SET published = false WHERE id = {id}")).await;
        Instant::now()
    }

    /// The worst case that `check` gives for a note behind the CDN.
    async fn window(&self) -> Duration {
        let check = self.folder.report("check").await;
        let note = check["caches"].as_array().unwrap().iter().find(|cache| cache["name"] == "note").unwrap();
        let window = humantime::parse_duration(note["subscribers"][0]["within"].as_str().unwrap()).unwrap();
        assert!(window < Duration::from_secs(30), "the purge is not counted: {window:?}");
        window
    }

    /// No read that begins more than `window` after `retracted` may get the note.
    async fn expect_gone(&self, path: &str, retracted: Instant, window: Duration) {
        eventually("the note is gone", async || {
            let age = retracted.elapsed();
            let status = self.get(path).await.status();
            assert!(status == StatusCode::NOT_FOUND || age <= window, "{status} after {age:?}");
            status == StatusCode::NOT_FOUND
        })
        .await;
    }

    /// Reads a note through Varnish, and retracts it once the server has answered. The answer is held on its
    /// way until `purges` purges have overtaken it.
    async fn race(&self, id: u32, purges: usize) -> Instant {
        let built = async || {
            let metrics = self.client.get(format!("{}/metrics", self.origin)).send().await.unwrap();
            let metrics = metrics.text().await.unwrap();
            metrics.lines().filter(|line| line.contains("miss-built")).collect::<String>()
        };
        let (before, goal) = (built().await, self.purges.calls().len() + purges);
        self.proxy.hold_replies();
        let overtake = async {
            eventually("the server has read the note", async || built().await != before).await;
            let retracted = self.retract(id).await;
            eventually("the purge has passed", async || self.purges.calls().len() >= goal).await;
            self.proxy.heal();
            retracted
        };
        let path = format!("note/{id}");
        let (stale, retracted) = tokio::join!(self.get(&path), overtake);
        assert_eq!(stale.status(), StatusCode::OK);
        retracted
    }
}

/// A hit names two requests: this one, and the one that fetched.
fn is_hit(response: &Response) -> bool {
    response.headers()["x-varnish"].to_str().unwrap().contains(' ')
}

async fn a_retracted_note_leaves_the_cdn_within_the_window_even_if_a_fetch_is_in_flight(database: Database) {
    let site = Site::start(database, "", "strict", "").await;
    let window = site.window().await;
    for path in ["note/1", "note/2", "list/1"] {
        let response = site.cache(path).await;
        assert!(response.status() == StatusCode::OK && !response.headers().contains_key("xkey"));
    }
    let retracted = site.retract(1).await;
    site.expect_gone("note/1", retracted, window).await;
    assert_eq!(site.get("list/1").await.text().await.unwrap(), r#"[{"id":2},{"id":3}]"#);
    assert!(is_hit(&site.get("note/2").await), "another note was purged too");
    site.purged().await;

    // On a busy machine the fetch can take so long that Varnish does not keep it, which is no race.
    for id in 10.. {
        assert!(id < 14, "the first purge never lost the race");
        site.database.execute(&format!("INSERT INTO notes (id) VALUES ({id})")).await;
        site.purged().await;
        let (retracted, path) = (site.race(id, 1).await, format!("note/{id}"));
        let was_stored = site.get(&path).await.status() == StatusCode::OK;
        site.expect_gone(&path, retracted, window).await;
        if was_stored {
            break;
        }
    }
}

async fn learned_and_joint_tags_are_purged(database: Database) {
    let site = Site::start(database, "", "strict", "repeat_after = '1s'").await;
    site.database.execute("INSERT INTO notes (id, account_id) VALUES (4, 2)").await;
    for (path, retracted) in [("parent/4", 2), ("pair/2", 4)] {
        site.purged().await;
        assert_eq!(site.cache(path).await.status(), StatusCode::OK);
        site.retract(retracted).await;
        site.purged().await;
        assert_eq!(site.get(path).await.status(), StatusCode::NOT_FOUND, "{path}");
    }
}

#[tokio::test]
async fn a_fetch_that_outlasts_both_purges_is_not_kept() {
    let site = Site::start(Database::sqlite().await, "", "strict", "").await;
    site.race(1, 2).await;
    assert_eq!(site.get("note/1").await.status(), StatusCode::NOT_FOUND);
}

#[tokio::test]
async fn a_cached_404_is_purged_when_the_note_appears() {
    let site = Site::start(Database::sqlite().await, "", "strict", "repeat_after = '1s'").await;
    assert_eq!(site.cache("note/9").await.status(), StatusCode::NOT_FOUND);
    site.database.execute("INSERT INTO notes (id) VALUES (9)").await;
    site.purged().await;
    assert_eq!(site.get("note/9").await.status(), StatusCode::OK);
}

#[tokio::test]
async fn a_bounded_node_that_has_not_heard_cannot_refill_the_cdn_after_the_purges() {
    let slow = "lease = '60s'\npoll_interval = '20s'";
    let site = Site::start(Database::postgres().await, slow, "6s", "repeat_after = '1s'").await;
    let node = async || site.client.get(format!("{}/v1/caches/note/1", site.origin)).send().await.unwrap();
    // The node serves the old value only until its next poll, which may come at any time.
    for attempt in 0.. {
        assert!(attempt < 5, "the node always heard first");
        site.database.execute("UPDATE notes SET published = true WHERE id = 1").await;
        let strict =
            site.client.get(format!("{}/v1/caches/note/1", site.origin)).header("cache-control", "no-cache");
        assert_eq!(strict.send().await.unwrap().status(), StatusCode::OK);
        site.retract(1).await;
        site.purged().await;
        if site.get("note/1").await.status() == StatusCode::OK {
            break;
        }
    }
    eventually("the node has heard", async || node().await.status() == StatusCode::NOT_FOUND).await;
    assert_eq!(site.get("note/1").await.status(), StatusCode::NOT_FOUND);
}
