use freshline_core::Error;
use freshline_testkit::{Certificates, Redis, RedisCluster, RedisSentinel, eventually};

use crate::{HOUR, LEASE, connect, fill, read, tier};

/// Even a Redis that is not required must be refused.
async fn assert_refused(url: &str, cause: &str) {
    let error = freshline_redis::connect(url, "test", LEASE, HOUR, false).await.expect_err(url);
    let shown = format!("{error} {error:?}");
    assert!(matches!(error, Error::Config(_)) && shown.contains(cause), "{url}: {shown}");
    assert!(!shown.contains(Redis::PASSWORD) && !shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn wrong_credentials_fail_at_start_without_the_password() {
    let redis = Redis::start().await;
    assert_refused(&redis.url().replace(Redis::PASSWORD, "hunter2"), "refused the user name or password")
        .await;
    assert_refused(&redis.url().replace("//:", "//nobody:"), "refused the user name or password").await;
    assert_refused(&format!("redis://127.0.0.1:{}", redis.port()), "asks for a password").await;
    assert_refused(&format!("{}/99", redis.url()), "DB index").await;
}

#[tokio::test]
async fn a_user_with_the_documented_rights_can_do_everything() {
    let redis = Redis::start().await;
    let rule = "ACL SETUSER app on >p@ss/word ~freshline:* &freshline:* +@all -@dangerous +info";
    redis.execute(&rule.split(' ').collect::<Vec<_>>()).await;
    let opened = connect(&format!("redis://app:p%40ss%2Fword@127.0.0.1:{}/3", redis.port())).await.unwrap();
    fill(&*opened.tier(), "freshline:k", "v").await.unwrap();
    opened.tier().wait("freshline:k").await.unwrap();
    assert_eq!(read(&*opened.tier(), "freshline:k").await.unwrap(), "v");
    opened.log().poll(None, None).await.unwrap();
    opened.log().registry().unwrap().signal("hello").await.unwrap();
    assert!(redis.info("db3").await.starts_with("keys=2"));
}

#[tokio::test]
async fn a_url_of_the_wrong_kind_names_the_right_one() {
    let (group, cluster) = tokio::join!(RedisSentinel::start(), RedisCluster::start());
    assert_refused(&cluster.nodes[0].url(), "redis+cluster://").await;
    assert_refused(&group.sentinel.url(), "redis+sentinel://").await;
    assert_refused(&group.primary.url().replace("redis:", "redis+cluster:"), "with redis://").await;
    assert_refused(&group.url().replace("/main", "/other"), "watches no \"other\"").await;
    for url in [group.url(), cluster.url()] {
        assert_refused(&url.replace(Redis::PASSWORD, "hunter2"), "refused the user name or password").await;
    }
}

#[tokio::test]
async fn a_sentinel_may_have_its_own_password_and_one_that_is_down_is_passed_over() {
    let group = RedisSentinel::start().await;
    group.sentinel.execute(&["ACL", "SETUSER", "default", ">watcher"]).await;
    assert_refused(&group.url(), "sentinel_password").await;
    let url = group.url().replace('@', &format!("@127.0.0.1:{},", freshline_testkit::free_port()));
    fill(&*tier(&format!("{url}?sentinel_password=watcher")).await, "k", "v").await.unwrap();
    assert!(group.primary.query::<bool>(&["EXISTS", "k"]).await);
}

#[tokio::test]
async fn tls_trusts_only_the_named_authority_and_can_show_a_certificate() {
    let ((redis, files), (_other, foreign)) = tokio::join!(Redis::start_tls(), Redis::start_tls());
    assert_refused(&redis.tls_url(), "?ca=FILE").await;
    assert_refused(&format!("{}?ca={}", redis.tls_url(), foreign.authority), "certificate").await;
    let url = format!("{}?ca={}", redis.tls_url(), files.authority);
    let secure = connect(&url).await.unwrap();
    fill(&*secure.tier(), "k", "v").await.unwrap();
    secure.tier().wait("k").await.unwrap();
    secure.log().position().await.unwrap();

    redis.execute(&["CONFIG", "SET", "tls-ca-cert-file", &files.authority, "tls-auth-clients", "yes"]).await;
    assert!(connect(&url).await.is_err());
    let known = tier(&format!("{url}&cert={}&key={}", files.certificate, files.key)).await;
    assert_eq!(read(&*known, "k").await.unwrap(), "v");
}

#[tokio::test]
async fn an_unreachable_redis_fails_only_if_required_and_is_found_later() {
    let mut redis = Redis::start().await;
    redis.stop().await;
    let Err(Error::Unavailable(message)) = connect(&redis.url()).await else { panic!("it connected") };
    assert!(message.contains(&redis.port().to_string()) && !message.contains(Redis::PASSWORD), "{message}");
    let tier = freshline_redis::connect(&redis.url(), "test", LEASE, HOUR, false).await.unwrap().tier();
    assert!(matches!(tier.get(&["k".into()]).await, Err(Error::Unavailable(_))));
    redis.start_again().await;
    fill(&*tier, "k", "v").await.unwrap();
}

#[tokio::test]
async fn dropping_closes_every_connection() {
    let redis = Redis::start().await;
    let opened = connect(&redis.url()).await.unwrap();
    opened.tier().wait("k").await.unwrap();
    opened.log().position().await.unwrap();
    eventually("three are open, and the test's", async || redis.info("connected_clients").await == "4").await;
    drop(opened);
    eventually("only the test's is open", async || redis.info("connected_clients").await == "1").await;
    let runtime = tokio::runtime::Handle::current();
    eventually("every task has ended", async || runtime.metrics().num_alive_tasks() == 0).await;
}

#[tokio::test]
async fn certificates_that_openssl_makes_are_trusted_only_as_far_as_they_should_be() {
    let (redis, own) = Redis::start_tls_with(Certificates::self_signed).await;
    let secure = connect(&format!("{}?ca={}", redis.tls_url(), own.authority)).await.unwrap();
    secure.tier().wait("k").await.unwrap();
    secure.log().position().await.unwrap();
    assert_refused(&redis.tls_url(), "?ca=FILE").await;

    let (issued, files) = Redis::start_tls_with(Certificates::common_name_only).await;
    let url =
        |redis: &Redis, host, ca: &str| format!("{}?ca={ca}", redis.tls_url().replace("127.0.0.1", host));
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        issued.execute(&["CONFIG", "SET", "tls-protocols", protocol]).await;
        connect(&url(&issued, "localhost", &files.authority)).await.unwrap();
    }
    assert_refused(&url(&issued, "127.0.0.1", &files.authority), "NotValidForName").await;
    assert_refused(&url(&redis, "localhost", &files.authority), "certificate").await;

    // Its authorities have the same names as the others, and other keys.
    let (forged, foreign) = Redis::start_tls_with(Certificates::issued_by_no_authority).await;
    assert_refused(&url(&issued, "localhost", &foreign.authority), "certificate").await;
    assert_refused(&url(&forged, "localhost", &foreign.authority), "certificate").await;
}

#[tokio::test]
async fn a_command_that_scripts_may_not_call_is_named() {
    for command in ["TIME", "EVAL"] {
        let redis = Redis::start_with(&[&format!("rename-command {command} OTHER")]).await;
        assert_refused(&redis.url(), command).await;
    }

    let redis = Redis::start().await;
    redis.execute(&["ACL", "SETUSER", "default", "-info"]).await;
    let opened = connect(&redis.url()).await.unwrap();
    fill(&*opened.tier(), "k", "v").await.unwrap();
    let refusal = opened.log().poll(None, None).await;
    assert!(matches!(&refusal, Err(Error::Config(text)) if text.contains("call INFO")), "{refusal:?}");
}
