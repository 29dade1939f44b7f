//! A hit must not allocate. This is a binary of its own, since it replaces the allocator.

use std::time::Duration;

use freshline::{Config, Freshline, Load, Outcome};
use freshline_testkit::{Postgres, eventually};
use futures_util::FutureExt;

#[tokio::test]
async fn a_bounded_hit_allocates_nothing_even_after_other_rows_change() {
    let postgres = Postgres::start().await;
    postgres.execute("CREATE TABLE users (id bigint PRIMARY KEY)").await;
    let toml = format!(
        "[source]\nurl = {:?}\nlease = '1m'\n[caches.user]\nttl = '1h'\nfreshness = '1m'\ndepends_on = ['users.id = $1']",
        postgres.url()
    );
    let admin = Freshline::builder().config(Config::parse(&toml).unwrap()).admin().await.unwrap();
    admin.install().await.unwrap();
    let node = admin.start().await.unwrap();
    let loader = |load: Load<u64>| async move { std::io::Result::Ok(*load.key()) };
    let users = node.cache::<u64, u64>("user").ttl(Duration::from_secs(60)).loader(loader).build().unwrap();
    let miss = allocation_counter::measure(|| drop(users.get(&1).now_or_never()));
    assert!(miss.count_total > 0, "the counter sees nothing");
    users.warm(&[1, 2, 3]).await.unwrap();
    users.get(&1).await.unwrap();

    postgres.execute("INSERT INTO users SELECT generate_series(10, 500)").await;
    eventually("the inserts are applied", async || node.report().counts["changes"] > 400).await;
    let hits = allocation_counter::measure(|| {
        assert_eq!(users.get(&2).now_or_never().unwrap().unwrap(), Some(2));
        let read = users.read(&3).into_future().now_or_never().unwrap().unwrap();
        assert_eq!(read.outcome(), Outcome::HitCurrent);
    });
    assert_eq!(hits.count_total, 0);
}
