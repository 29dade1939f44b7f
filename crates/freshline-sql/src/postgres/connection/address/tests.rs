//! Connection strings, as libpq and other drivers write them.

use std::os::unix::fs::PermissionsExt;

use freshline_testkit::{Certificates, Daemon, Postgres, free_port};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;

use super::*;

fn read(url: &str, variables: &[(&str, &str)]) -> Result<Address, String> {
    let environment =
        |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
    Address::read(url, "url", &environment)
}

/// `user:password@host:port/database options`, for each target.
fn meaning(url: &str, variables: &[(&str, &str)]) -> String {
    let address = read(url, variables).unwrap_or_else(|error| panic!("{url} {error}"));
    let describe = |target: &Target| {
        let config = address.config_for(target);
        let password = String::from_utf8_lossy(config.get_password().unwrap_or_default());
        let [user, database, options] =
            [config.get_user(), config.get_dbname(), config.get_options()].map(Option::unwrap_or_default);
        format!("{user}:{password}@{}:{}/{database} {options}", target.host, target.port).trim().to_owned()
    };
    address.targets.iter().map(describe).collect::<Vec<_>>().join(" | ")
}

#[test]
fn a_url_means_what_its_own_tool_takes_it_to_mean() {
    for (url, expected) in [
        ("POSTGRESQL://ann:p@ss@db/crm\r\n", "ann:p@ss@db:5432/crm"),
        ("postgres://ann@[::1]:1,two/crm", "ann:@::1:1/crm | ann:@two:5432/crm"),
        ("postgres://ann@db:1/a?host=/run/pg&port=2&dbname=b&user=bo&password=a+b", "bo:a+b@/run/pg:2/b"),
        ("postgres://ann@%2Frun%2Fpg/crm", "ann:@/run/pg:5432/crm"),
        ("postgres://ann@db/crm?options=-c%20TimeZone%3DEtc/GMT+5", "ann:@db:5432/crm -c TimeZone=Etc/GMT+5"),
        ("postgres://ann@db/crm?options=-c+search_path%3Dcrm", "ann:@db:5432/crm -c search_path=crm"),
        (r"host = db user=ann password='it\'s a' dbname=c\ rm", "ann:it's a@db:5432/c rm"),
        ("postgresql://ann@db/crm?schema=public&connection_limit=1&pool_timeout=0", "ann:@db:5432/crm"),
        ("postgresql://ann@db/crm?schema=My%20App", r#"ann:@db:5432/crm -c search_path="My\ App""#),
        (
            "postgresql+psycopg://ann@/crm?host=one:1&host=two:2&password=a+b",
            "ann:a b@one:1/crm | ann:a b@two:2/crm",
        ),
        (
            "postgres://ann.ref@db:6543/postgres?sslmode=no-verify&supa=base-pooler.x",
            "ann.ref:@db:6543/postgres",
        ),
        (
            "postgres://u@db/d?statement-cache-capacity=100&options[search_path]=crm&user=a+b",
            "a b:@db:5432/d -c search_path=crm",
        ),
    ] {
        assert_eq!(meaning(url, &[]), expected, "{url}");
    }
    for (option, is_pooled) in
        [("pgbouncer=true", true), ("statement-cache-capacity=0", true), ("statement_cache_size=9", false)]
    {
        assert_eq!(read(&format!("postgres://db?{option}"), &[]).unwrap().pooled, is_pooled, "{option}");
    }
}

#[test]
fn the_url_comes_before_the_service_file_and_that_before_the_environment() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(
        home.path().join(".pg_service.conf"),
        "[other]\nport=9\n[crm]\n# host=no\nhost=filed\nuser=filed\n[last]\nport=9",
    )
    .unwrap();
    let home = ("HOME", home.path().to_str().unwrap());
    let variables = [
        home,
        ("PGHOST", "db"),
        ("PGPORT", "1"),
        ("PGUSER", "ann"),
        ("PGPASSWORD", "pw"),
        ("PGDATABASE", "crm"),
    ];
    assert_eq!(meaning("postgres://", &variables), "ann:pw@db:1/crm");
    assert_eq!(meaning("postgres://bo@/shop?service=crm", &variables), "bo:pw@filed:1/shop");
    assert_eq!(
        read("postgres://db", &[("PGSSLMODE", "require")]).unwrap().config.get_ssl_mode(),
        SslMode::Require
    );
    assert!(read("service=absent", &variables).is_err_and(|error| error.contains("absent")));
}

#[test]
fn each_host_gets_its_password_from_a_private_password_file() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join(".pgpass");
    std::fs::write(
        &file,
        "#one:*:*:*:no\none:1:*:*:no\none:*:crm:ann:a\\:b\nlocalhost:*:*:*:local\n*:*:*:ann:any\n",
    )
    .unwrap();
    let (url, variables) = ("postgres://ann@one,two,%2Ftmp/crm", [("HOME", home.path().to_str().unwrap())]);
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
    assert_eq!(
        meaning(url, &variables),
        "ann:a:b@one:5432/crm | ann:any@two:5432/crm | ann:local@/tmp:5432/crm"
    );
    assert_eq!(meaning("postgres://ann:own@one/crm", &variables), "ann:own@one:5432/crm");
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    assert_eq!(meaning("postgres://ann@one/crm", &variables), "ann:@one:5432/crm");
}

#[test]
fn a_bad_url_is_refused_with_the_cause_and_without_its_password() {
    for (url, cause) in [
        ("mysql://ann:secret@db/crm", "must look like"),
        ("postgres://ann:secret@db:port/crm", "invalid port"),
        ("postgres://ann:secret@db/crm?sslmode=sure", "unknown sslmode"),
        ("postgres://ann:secret@db/crm?sslmod=require", "option, sslmod:"),
        ("postgres://ann:se?secret@db/crm", "percent-encode"),
        ("postgres://ann:12?secret=x@db/crm", "percent-encode"),
        ("postgres://ann:secret@db/crm?sslmode=verify-full&sslrootcert=/no/such/file", "cannot be read"),
        ("postgres://ann:secret@db/crm?sslcrl=revoked.pem", "cannot enforce"),
        ("postgres://ann:secret@a,b,c/crm?port=1,2", "as many"),
        ("host=db password=my secret=x", "unknown option"),
        ("host=db password='secret", "single quotes"),
    ] {
        assert!(read(url, &[]).is_err_and(|text| text.contains(cause) && !text.contains("secret")), "{url}");
    }
}

/// Whether the connection uses TLS, if there is one.
async fn is_encrypted(url: &str) -> Option<bool> {
    let (client, socket) = read(url, &[]).unwrap().connect().await.ok()?;
    tokio::spawn(socket);
    Some(
        client
            .query_one("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", &[])
            .await
            .unwrap()
            .get(0),
    )
}

#[tokio::test]
async fn the_certificates_of_postgresqls_manual_connect_and_a_socket_needs_none() {
    let folder = Daemon::default();
    for files in [Certificates::common_name_only(&folder), Certificates::self_signed(&folder)] {
        let settings = [
            "ssl=on".to_owned(),
            format!("ssl_cert_file={}", files.certificate),
            format!("ssl_key_file={}", files.key),
            format!("unix_socket_directories={}", folder.path("")),
        ];
        let server = Postgres::start_with(&settings.each_ref().map(String::as_str)).await;
        let trusting = format!("sslmode=verify-full&sslrootcert={}&hostaddr=127.0.0.1", files.authority);
        for (options, expected) in [
            (String::new(), Some(true)),
            ("ssl_max_protocol_version=TLSv1.2&channel_binding=prefer".into(), Some(true)),
            (format!("{trusting}&host=localhost"), Some(true)),
            (format!("{trusting}&host=other.invalid"), None),
            ("sslmode=verify-ca".into(), None),
            (format!("sslmode=require&host={}", folder.path("")), Some(false)),
            (format!("host=127.0.0.1,127.0.0.1&port={},{}", free_port(), server.port()), Some(true)),
        ] {
            assert_eq!(is_encrypted(&format!("{}?{options}", server.url())).await, expected, "{options}");
        }
    }
}

#[tokio::test]
async fn a_preference_for_tls_gives_way_where_the_server_lets_the_user_in_only_without() {
    let mut server = Postgres::start().await;
    std::fs::write(format!("{}/pg_hba.conf", server.data()), "hostnossl all all 127.0.0.1/32 md5\n").unwrap();
    server.enable_tls().await;
    assert_eq!(is_encrypted(&server.url()).await, Some(false));
    assert_eq!(is_encrypted(&format!("{}?sslmode=require", server.url())).await, None);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_password_reads_back_if_escaped_and_is_in_no_error(noise in "[1:@/?#%&=,é+ ]{0,4}", more in "[@&=%,]{0,2}") {
        let password = format!("{noise}secret{more}");
        let escaped = read(&format!("postgres://ann:{}@db/crm", utf8_percent_encode(&password, NON_ALPHANUMERIC)), &[]);
        assert_eq!(escaped.unwrap().config.get_password(), Some(password.as_bytes()));
        let error = read(&format!("postgres://ann:{password}@db/crm"), &[]).err();
        assert!(error.is_none_or(|error| !error.contains("secret")));
    }
}
