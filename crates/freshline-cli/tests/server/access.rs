//! Tokens, TLS, and what a browser can reach.

use freshline_testkit::{Certificates, Daemon, Database, Varnish, eventually};
use reqwest::Certificate;
use tokio::process::Command;

use crate::rig::{PUBLIC, RENAME, Reply, Site, Socket, TOKENS, client, output, port, succeed};

const READER: [(&str, &str); 1] = [("authorization", "bearer reader-secret")];
const ADMIN: [(&str, &str); 1] = [("authorization", "Bearer admin-secret")];
const TAGS: &str = r#"{"tags": ["profiles"]}"#;

#[tokio::test]
async fn each_route_and_command_needs_the_token_that_is_described() {
    let (_site, server) = Site::serving(TOKENS).await;
    let description = server.get("/openapi.json", &[]).await.json();
    for (path, item) in description["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
            let (method, path) = (method.to_uppercase(), path.replace("{cache}", "profile/1"));
            let mut refusals = Vec::new();
            for token in ["", "Bearer reader-secre", "Bearer reader-secret", "Bearer admin-secret"] {
                let reply =
                    Reply::to(server.request(method.parse().unwrap(), &path, &[("authorization", token)]))
                        .await;
                assert!(
                    !reply.body.contains("-secret") && reply.header("cache-control").starts_with("private")
                );
                refusals.push([401, 403].contains(&reply.status).then_some(reply.status));
            }
            let expected = match operation["security"][0].as_object() {
                None => [None; 4],
                Some(schemes) if schemes.contains_key("reader") => [Some(401), Some(401), None, None],
                Some(_) => [Some(401), Some(401), Some(403), None],
            };
            assert_eq!(refusals, expected, "{method} {path}");
        }
    }
    let mut redis = server.redis().await;
    for command in ["GET name:1", "MGET name:1", "FRESHLINE.SETTLE", "DEL name:1", "INFO", "HELLO 3", "MULTI"]
    {
        redis.refuses(command, "NOAUTH", "token").await;
    }
    redis.refuses("AUTH wrong", "WRONGPASS", "token").await;
    assert_eq!(redis.ask("AUTH reader-secret").await, "+OK");
    assert_eq!(redis.ask("EXISTS name:1").await, 1);
    redis.refuses("DEL name:1", "NOPERM", "admin_token").await;
    assert_eq!(redis.ask("HELLO 3 AUTH default admin-secret").await[5], 3);
    assert_eq!(redis.ask("DEL name:1").await, 1);
    assert_eq!(redis.ask("RESET").await, "+RESET");
    redis.refuses("GET name:1", "NOAUTH", "token").await;
    assert!(server.metric("freshline_denied_total").await > 20.0);
}

#[tokio::test]
async fn one_token_alone_covers_what_it_says() {
    let (_site, server) = Site::serving("token = 'reader-secret'").await;
    server.post("/v1/invalidate", &[], TAGS).await.is(401, "Bearer");
    server.post("/v1/invalidate", &READER, TAGS).await.is(200, "");

    let (_site, server) = Site::serving("admin_token = 'admin-secret'").await;
    server.read("name/1", &[]).await.is(200, "Ada");
    server.post("/v1/invalidate", &[], TAGS).await.is(401, "admin_token");
    server.post("/v1/invalidate", &ADMIN, TAGS).await.is(200, "");
    server.redis().await.refuses("AUTH wrong", "WRONGPASS", "admin_token").await;
}

#[tokio::test]
async fn an_address_that_is_not_loopback_is_refused_without_a_token() {
    let site = Site::new(Database::sqlite().await).await;
    for listener in ["http = '0.0.0.0:0'", "http = '127.0.0.1:0'\nresp = '[::]:0'\nadmin_token = 'a'"] {
        // With no such database, not even a server that failed to refuse would go on to serve.
        site.write(&format!("[source]\nurl = 'sqlite:missing/none.db'\n[server]\n{listener}"));
        let ended = output(&mut site.command("serve")).await;
        let error = String::from_utf8(ended.stderr).unwrap();
        assert!(
            !ended.status.success() && error.contains("not loopback") && error.contains("add token"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn no_report_metric_or_log_holds_a_value_or_a_secret() {
    let (_site, server) = Site::serving(TOKENS).await;
    let viewer = [READER[0], ("freshline-viewer", "1")];
    server.read("draft/10/1", &viewer).await.is(200, "secret plans");
    server.read("label/private-key%0Aforged", &READER).await.is(404, "");
    server.read("name/1", &[("authorization", "Bearer mistyped-secret")]).await.is(401, "");
    server.redis().await.ask("AUTH mistyped-secret").await;
    let mut told = server.log();
    assert!(told.contains("freshline.http"), "{told}");
    for path in ["/metrics", "/v1/status", "/v1/fleet", "/v1/explain/draft/10/1"] {
        told += &server.get(path, &ADMIN).await.is(200, "").body;
    }
    for hidden in ["secret plans", "-secret", "private-key", "app.db"] {
        assert!(!told.contains(hidden), "{hidden} is in {told}");
    }
}

#[tokio::test]
async fn a_web_page_is_refused_and_back_ends_and_proxies_are_not() {
    let (_site, server) = Site::serving(PUBLIC).await;
    let rebound = ("host", "rebound.test:7480");
    let pages: [&[(&str, &str)]; 8] = [
        &[("origin", "http://other.test")],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", "null")],
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site")],
        &[rebound, ("origin", "http://rebound.test:7480")],
        &[("host", "127.0.0.1.rebound.test")],
        &[rebound, ("x-forwarded-for", "127.0.0.1"), ("connection", "keep-alive")],
    ];
    server.read("name/1", &[]).await.is(200, "Ada");
    for headers in pages {
        server.read("name/1", headers).await.is(403, "cross-site");
        server.get("/v1/status", headers).await.is(403, "cross-site");
        server.post("/v1/invalidate", headers, TAGS).await.is(403, "cross-site");
    }
    server.post("/v1/invalidate", &[("content-type", "text/plain")], TAGS).await.is(415, "application/json");
    let mut posing = Socket::to(&server.resp_url).await;
    posing.send("POST / HTTP/1.1\r\nHost: x\r\n\r\nDEL name:1\r\n").await;
    assert!(posing.rest().await.ends_with("send HTTP to the address of [server] http\r\n"));

    let callers: [&[(&str, &str)]; 4] = [
        &[("host", "LocalHost:1")],
        &[("host", "[::1]:1")],
        &[("origin", &server.url)],
        &[("host", "api.example.test"), ("via", "1.1 cdn"), ("connection", "keep-alive")],
    ];
    for headers in callers {
        server.read("name/1", headers).await.is(200, "Ada").outcome("hit-current");
    }
    // What curl and fetch send when they are not told a content type.
    for kind in ["application/x-www-form-urlencoded", "text/plain;charset=UTF-8"] {
        server.post("/v1/invalidate", &[("content-type", kind)], TAGS).await.is(200, "");
    }
    let varnish = Varnish::start(port(&server.url)).await;
    let through = server.client.get(format!("{}/v1/caches/public/1", varnish.url()));
    Reply::to(through.header("host", "api.example.test")).await.is(200, "Ada");
}

#[tokio::test]
async fn both_listeners_speak_tls_and_take_up_a_renewed_certificate() {
    let folder = Daemon::default();
    let Certificates { authority, certificate, key } = Certificates::new(&folder);
    let (_site, mut server) =
        Site::serving(&format!("tls = {{ cert = {certificate:?}, key = {key:?} }}")).await;
    let trusting = || {
        let root = Certificate::from_pem(&std::fs::read(&authority).unwrap()).unwrap();
        client().tls_certs_only([root]).build().unwrap()
    };
    server.client = trusting();
    assert!(server.url.starts_with("https://") && server.resp_url.starts_with("rediss://"));
    server.read("name/1", &[]).await.is(200, "Ada");
    let get = ["--cacert", &authority, "-u", &server.resp_url, "GET", "name:1"];
    assert!(succeed(Command::new("redis-cli").args(get)).await.contains("Ada"));
    for (url, plain) in
        [(&server.url, "GET /v1/caches/name/1 HTTP/1.1\r\n\r\n"), (&server.resp_url, "GET name:1\r\n")]
    {
        let mut socket = Socket::to(url).await;
        socket.send(plain).await;
        assert!(!socket.rest().await.contains("Ada"));
    }

    Certificates::new(&folder);
    let renewed = trusting();
    eventually("the new certificate is served", async || renewed.get(&server.url).send().await.is_ok()).await;
}

#[tokio::test]
async fn a_tls_client_may_write_more_small_commands_than_the_sockets_hold_before_it_reads() {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let folder = Daemon::default();
    let Certificates { authority, certificate, key } = Certificates::new(&folder);
    let settings = format!("max_request = '64MiB'\ntls = {{ cert = {certificate:?}, key = {key:?} }}");
    let (_site, server) = Site::serving(&settings).await;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority).unwrap()).unwrap();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let config = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    let connector = tokio_rustls::TlsConnector::from(std::sync::Arc::new(config));
    let socket = Socket::to(&server.resp_url).await.0;
    let mut socket = connector.connect("127.0.0.1".try_into().unwrap(), socket).await.unwrap();

    let text = "x".repeat(1000);
    let expected = format!("$1000\r\n{text}\r\n").repeat(30_000);
    let mut replies = vec![0; expected.len()];
    let exchange = async {
        socket.write_all(crate::rig::framed(&["ECHO", &text]).repeat(30_000).as_bytes()).await?;
        socket.flush().await?;
        socket.read_exact(&mut replies).await
    };
    tokio::time::timeout(freshline_testkit::PATIENCE, exchange).await.unwrap().unwrap();
    assert!(replies == expected.as_bytes());
}

#[tokio::test]
async fn the_shipped_varnish_keeps_public_answers_and_lets_visitors_do_nothing_else() {
    for tokens in ["", TOKENS] {
        let (site, server) = Site::serving(&format!("{tokens}{PUBLIC}")).await;
        let varnish = match tokens {
            "" => Varnish::start(port(&server.url)).await,
            _ => Varnish::with_token(port(&server.url), "reader-secret").await,
        };
        let visit = async |method: &str, path: &str, headers: &[(&str, &str)]| {
            let request = server.client.request(method.parse().unwrap(), format!("{}{path}", varnish.url()));
            Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
                .await
        };
        for path in ["/v1/caches/public/1", "/v1/caches/public?key=%5B1%5D"] {
            visit("GET", path, &[("sec-fetch-site", "cross-site")]).await.is(200, "Ada");
            let again = visit("GET", path, &[("cookie", "a=b"), ("authorization", "Bearer other")]).await;
            assert!(again.is(200, "Ada").header("x-varnish").contains(' '), "it was not kept");
        }

        let token = server.read("summary/10", &READER).await.header("freshline-token").to_owned();
        let posing = [("freshline-viewer", "1"), ("freshline-token", &token), ADMIN[0]];
        for path in ["draft/10/1", "draft/10/1?viewer=1", "name/1", "summary/10", "nothing"] {
            let refused = visit("GET", &format!("/v1/caches/{path}"), &posing).await.is(404, "not-found");
            assert!(!refused.headers.contains_key("freshline-token"));
        }
        for path in ["/metrics", "/v1/status", "/v1/explain/name/1", "/"] {
            visit("GET", path, &posing).await.is(404, "");
        }
        for (method, path) in
            [("PUT", "/v1/caches/summary/10"), ("POST", "/v1/batch"), ("POST", "/v1/invalidate")]
        {
            visit(method, path, &posing).await.is(405, "");
        }

        site.database.execute(RENAME).await;
        visit("GET", "/v1/caches/public/1", &[]).await.is(200, "Ada");
        for directive in ["max-age=0", "no-transform, Max-Age=0", "no-cache", "no-store"] {
            let strict = visit("GET", "/v1/caches/public/1", &[("cache-control", directive)]).await;
            assert_ne!(strict.is(200, "Lovelace").header("freshline-reason"), "bypassed");
        }
    }
}
