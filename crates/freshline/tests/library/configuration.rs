use freshline::{Config, Freshline, Result};
use serde::Deserialize;
use tempfile::TempDir;

use crate::refused;

const FULL: &str = r#"[source]
url = "postgres://app:hunter2@db/app"
namespace = "crm"
replica_url = "postgres://app:hunter2@replica/app"
listen_url = "postgres://app:hunter2@direct/app"
poll_interval = "50ms"
lease = "3s"
log_retention = "2h"
max_loads = 8
log = true

[shared]
url = "redis://:hunter2@cache"
required = true

[server]
http = "127.0.0.1:8000"
resp = "127.0.0.1:8001"
token = "hunter2-read"
admin_token = "hunter2-admin"
tls = { cert = "/tls/cert.pem", key = "/tls/key.pem" }

[caches.Profile]
query = """
SELECT name
FROM profiles WHERE id = $1"""
ttl = "15m"
freshness = "2s"
rows = "one"
max_memory = "8MiB"
downstream = { cdn = "60s", browser = "10s" }

[subscribers.search]
url = "http://app:hunter2@127.0.0.1:9200/changed"
tables = ["profiles"]
headers = { X-Api-Key = "hunter2" }

[watch.Orders]
by = ["customer_id"]
columns = ["total"]
"#;

fn load(bytes: impl AsRef<[u8]>) -> Result<Config> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("my.toml");
    std::fs::write(&path, bytes).unwrap();
    Config::load(path)
}

fn cache(settings: &str) -> Result<Config> {
    Config::parse(&format!("[caches.a]\n{settings}"))
}

#[test]
fn a_file_as_people_save_and_type_it_equals_the_clean_one() {
    let clean = load(FULL).unwrap();
    assert_eq!((clean.source.max_loads, clean.server.http.port()), (Some(8), 8000));
    assert!(
        clean.subscribers["search"].headers.contains_key("X-Api-Key") && clean.watch.contains_key("Orders")
    );
    for (was, typed) in [
        ("\n", "\r\n"),
        ("[source]", "\u{feff}[source]"),
        ("[source]", "[SOURCE]"),
        ("[caches.", "[Caches."),
        ("ttl = \"15m\"", "TTL = \"15M\""),
        ("\"2s\"", "\" 2 Seconds\""),
        ("\"one\"", "\"One\""),
        ("8MiB", "8 mib"),
        ("cdn", "CDN"),
        ("cert =", "Cert ="),
        ("127.0.0.1:8000", "localhost:8000"),
    ] {
        assert_eq!(load(FULL.replace(was, typed)).unwrap(), clean, "{typed:?}");
    }
}

#[test]
fn other_encodings_are_refused_by_name() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    for bytes in [utf16(FULL), utf16(&format!("\u{feff}{FULL}")), b"# caf\xe9\n".to_vec()] {
        refused(load(bytes), &["my.toml: ", "save it as UTF-8"]);
    }
}

#[test]
fn each_mistake_gets_its_line_its_cause_and_the_fix_and_no_secret() {
    for (was, typed, parts) in [
        ("freshness", "freshnes", &["my.toml:28: ", "`freshnes`", "did you mean `freshness`?"][..]),
        ("max_loads", "max-loads", &["my.toml:9: ", "did you mean `max_loads`?"]),
        ("[caches.", "[cache.", &["my.toml:23: ", "did you mean `caches`?"]),
        ("required", "zzz", &["my.toml:14: ", "Known here: url, required"]),
        ("ttl = \"15m\"\n", "", &["my.toml:23: ", "cache \"Profile\"", "ttl is missing", "add ttl"]),
        ("\"15m\"", "900", &["my.toml:27: ", "has no unit", "\"900s\""]),
        ("\"15m\"", "15m", &["my.toml:27: ", "in straight quotes"]),
        ("\"15m\"", "“15m”", &["my.toml:27: ", "in straight quotes"]),
        ("rows = \"one\"", "TTL = \"1m\"", &["my.toml:", "`caches.Profile.ttl` is written twice"]),
        ("rows = \"one\"", "ttl = \"1m\"", &["my.toml:29: ", "keep one"]),
        ("ttl = ", "ttl\u{a0}= ", &["my.toml:27: ", "no-break"]),
        ("\n", "\r", &["my.toml:1: ", "LF or CRLF"]),
        (FULL, "# nothing", &["my.toml: has no settings"]),
        ("[shared]", "[[shared]]", &["my.toml:12: ", "single brackets"]),
        ("\"3s\"", "\"3h\"", &["my.toml:7: ", "source.lease must be from 100ms to 1m"]),
        ("max_loads = 8", "max_loads = 0", &["my.toml:9: ", "from 1 to"]),
        ("\"crm\"", "\"c r m\"", &["my.toml:3: ", "letters, digits"]),
        ("log = true", "log = false", &["my.toml:10: ", "subscribers and watches need the log"]),
        ("log = true", "log = \"true\"", &["my.toml:10: ", "true or false, with no quotes"]),
        ("\"hunter2-read\"", "\"\"", &["my.toml:19: ", "server.token is empty"]),
        ("\"127.0.0.1:8000\"", "\"8000\"", &["my.toml:17: ", "an IP address and a port"]),
        ("8001", "8000", &["my.toml:18: ", "use another port"]),
        (", key = \"/tls/key.pem\"", "", &["my.toml:21: ", "`key` is missing"]),
        ("{ X-Api-Key = \"hunter2\" }", "\"X-Api-Key: hunter2\"", &["my.toml:36: ", "wrong type (string)"]),
        ("@db/app\"", "@db/app", &["my.toml:2: "]),
        (
            "\"http://app",
            "\"ftp://app",
            &["my.toml:33: ", "subscriber \"search\"", "must start with http://"],
        ),
        ("/changed", "/{{colour}}", &["my.toml:33: ", "subscriber \"search\""]),
        ("hunter2@db", "${FRESHLINE_TEST_UNSET}@db", &["my.toml:2: ", "FRESHLINE_TEST_UNSET is not set"]),
        ("[watch", "[caches.profile]\nttl = \"1m\"\n[watch", &["my.toml:", "differ only in letter case"]),
    ] {
        assert!(FULL.contains(was), "{was}");
        let text = refused(load(FULL.replace(was, typed)), parts);
        assert!(!text.contains("hunter2"), "{text}");
    }
    refused(Config::load("no/such.toml"), &["no/such.toml: ", "freshline init"]);
    refused(Config::parse("\n[caches.a]"), &["line 2: cache \"a\""]);
}

#[test]
fn debug_shows_no_secret() {
    let shown = format!("{:?} {:?}", load(FULL), Freshline::builder().redis("redis://:hunter2@cache"));
    assert!(shown.contains("Profile") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn variables_come_from_the_environment() {
    let config =
        Config::parse("source.namespace = \"${CARGO_PKG_NAME}-${FRESHLINE_TEST_UNSET:-eu}\"").unwrap();
    assert_eq!(config.source.namespace.as_deref(), Some("freshline-eu"));
}

#[tokio::test]
async fn it_sits_inside_an_applications_own_settings() {
    #[derive(Deserialize)]
    struct Settings {
        cache: Config,
    }
    let config = load(FULL).unwrap();
    let text = serde_json::json!({"port": 80, "cache": config}).to_string();
    assert_eq!(serde_json::from_str::<Settings>(&text).unwrap().cache, config);

    let unchecked: Settings =
        serde_json::from_str(r#"{"cache": {"caches": {"a": {"ttl": "25h"}}}}"#).unwrap();
    refused(Freshline::builder().config(unchecked.cache).start().await, &["cache \"a\"", "at most 24h"]);
}

#[test]
fn relative_paths_start_from_the_files_folder() {
    let folder = TempDir::new().unwrap();
    let (path, here) = (folder.path().join("freshline.toml"), folder.path().display());
    for (written, resolved) in [
        ("sqlite:data/a.db", format!("sqlite:{here}/data/a.db")),
        ("SQLite://a.db?mode=rw", format!("sqlite:{here}/a.db")),
        ("sqlite:///var/a.db", "sqlite:/var/a.db".into()),
    ] {
        std::fs::write(&path, format!("source.url = '{written}'\nserver.tls = {{ cert = 'c', key = 'k' }}"))
            .unwrap();
        let config = Config::load(&path).unwrap();
        assert_eq!(config.source.url.unwrap().expose_secret(), &resolved);
        assert_eq!(config.server.tls.unwrap().key, folder.path().join("k"));
    }
}

#[test]
fn a_ttl_is_above_zero_and_at_most_a_day() {
    for ttl in ["0s", "24h 1s", "100years"] {
        refused(cache(&format!("ttl = {ttl:?}")), &["above zero and at most 24h"]);
    }
    cache("ttl = '24h'").unwrap();
}

#[test]
fn staleness_adds_up_across_tiers_and_may_not_exceed_the_tolerance() {
    let tiers =
        "ttl = '5m'\nfreshness = '2s'\nstale_if_error = '5s'\ndownstream = { cdn = '30s', browser = '10s' }";
    cache(&format!("{tiers}\ntolerance = '47s'")).unwrap();
    refused(
        cache(&format!("{tiers}\ntolerance = '46s'")),
        &["line 1: ", "can be 47s old", "raise tolerance"],
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let caches = |count| (0..count).map(|n| format!("[caches.c{n}]\nttl = '1m'\n")).collect::<String>();
    assert_eq!(Config::parse(&caches(Config::MAX_CACHES)).unwrap().caches.len(), Config::MAX_CACHES);
    refused(Config::parse(&caches(Config::MAX_CACHES + 1)), &["the most is 2000"]);
    refused(load("#".repeat(Config::MAX_BYTES + 1)), &["my.toml: ", "at most 4 MiB"]);
    refused(cache(&format!("warm = {}", "[".repeat(100_000))), &["line 2: "]);
    refused(Config::parse(&format!("{}a = 1", "a.".repeat(100_000))), &[]);
}
