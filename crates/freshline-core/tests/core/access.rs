use freshline_core::{Cache, Error, Load, Node, Outcome, Reason};
use serde_json::json;

use crate::source::*;

const OWNER: u64 = 1;
const STRANGER: u64 = 2;

/// Drafts, and their guard: a viewer is a member while `members` has their row.
async fn guarded(members: &Source, drafts: &Source) -> (Node, Cache<(u64, u64), bool>, Cache<u64, i64>) {
    let caches = json!({"member": {"ttl": "1m"}, "rows": {"ttl": "1m", "guard": "member($1, $viewer)"}});
    let (node, members) = (Node::start(options(caches)).await.unwrap(), members.clone());
    let loader = move |load: Load<(u64, u64)>| {
        let state = members.state();
        let answer = if state.down { Err("down") } else { Ok(state.rows.contains_key(&load.key().1)) };
        async move { answer }
    };
    let member = node.cache("member").loader(loader).build().unwrap();
    let drafts = drafts.cache(&node, json!({}));
    (node, member, drafts)
}

#[tokio::test(start_paused = true)]
async fn a_record_that_turns_private_gives_no_value() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = source.cache(&node, json!({}));
    cache.get(&1).await.unwrap();
    source.set(1, -2);
    cache.invalidate(&1).await.unwrap();
    for _ in 0..2 {
        let read = cache.read(&1).await.unwrap();
        assert_eq!((read.value(), read.version(), read.outcome()), (None, None, Outcome::NotVisible));
    }
    assert_eq!(node.explain("rows", "1".parse().unwrap()).await.unwrap().holds.unwrap(), "hidden");
}

#[tokio::test(start_paused = true)]
async fn a_stranger_is_refused_on_a_hit_a_joined_load_a_batch_and_a_bypass() {
    let (members, source) = (Source::with([(OWNER, 1)]), Source::with([(7, 1)]));
    let (_node, _member, drafts) = guarded(&members, &source).await;
    source.state().delay = millis(100);
    for order in [[OWNER, STRANGER], [STRANGER, OWNER], [OWNER, STRANGER]] {
        let reads =
            futures_util::future::join_all(order.map(|viewer| drafts.read(&7).viewer(viewer).into_future()));
        for (viewer, read) in order.into_iter().zip(reads.await) {
            assert_eq!(read.unwrap().into_value(), (viewer == OWNER).then_some(1));
        }
    }
    let batch = drafts.read_many(&[7]).viewer(STRANGER).await.remove(0).unwrap();
    for read in [batch, drafts.read(&7).viewer(STRANGER).bypass().await.unwrap()] {
        assert_eq!((read.value(), read.outcome(), read.reason()), (None, Outcome::NotVisible, Reason::Guard));
    }
    assert_eq!(source.loads(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_removed_member_loses_access_to_a_stored_value() {
    let (members, source) = (Source::with([(OWNER, 1)]), Source::with([(7, 1)]));
    let (_node, member, drafts) = guarded(&members, &source).await;
    assert_eq!(drafts.read(&7).viewer(OWNER).await.unwrap().into_value(), Some(1));
    members.state().rows.clear();
    member.invalidate(&(7, OWNER)).await.unwrap();
    assert_eq!(drafts.read(&7).viewer(OWNER).await.unwrap().outcome(), Outcome::NotVisible);
}

#[tokio::test(start_paused = true)]
async fn no_viewer_or_a_guard_that_cannot_answer_gives_no_value() {
    let (members, source) = (Source::with([(OWNER, 1)]), Source::with([(7, 1)]));
    let (_node, member, drafts) = guarded(&members, &source).await;
    drafts.warm(&[7]).await.unwrap();
    assert!(matches!(drafts.get(&7).await, Err(Error::Refused(_))));
    assert!(matches!(drafts.get_many(&[7]).await, Err(Error::Refused(_))));
    for viewer in ["", "not a number"] {
        assert!(matches!(drafts.read(&7).viewer(viewer).await, Err(Error::Refused(_))));
    }
    members.state().down = true;
    assert!(matches!(drafts.read(&7).viewer(OWNER).await, Err(Error::Load(_))));
    drop(member);
    quiesce().await;
    assert!(matches!(drafts.read(&7).viewer(OWNER).await, Err(Error::Config(_))));
}

#[tokio::test(start_paused = true)]
async fn a_loader_may_read_a_guarded_cache_only_for_a_viewer_in_its_own_key() {
    let (members, source) = (Source::with([(OWNER, 1)]), Source::with([(7, 1)]));
    let (node, member, drafts) = guarded(&members, &source).await;
    let loader = move |_| {
        let drafts = drafts.clone();
        async move { drafts.read(&7).viewer(OWNER).await.map(|read| read.into_value()) }
    };
    let page = node.cache::<u64, i64>("page").ttl(MINUTE).loader(loader).build().unwrap();
    assert!(matches!(page.get(&STRANGER).await, Err(Error::Config(why)) if why.contains("viewer")));
    assert_eq!(page.get(&OWNER).await.unwrap(), Some(1));
    members.state().rows.clear();
    member.invalidate(&(7, OWNER)).await.unwrap();
    assert_eq!(seen(&page, OWNER).await, (None, Outcome::StaleRebuilt));
    assert_eq!(seen(&page, OWNER).await, (None, Outcome::HitCurrent));
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_a_reload_adds_is_asked_before_a_stored_value() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = source.cache(&node, json!({}));
    let _guard =
        node.cache::<u64, bool>("nobody").loader(|_| async { Ok::<_, Error>(false) }).ttl(MINUTE).build();
    cache.get(&1).await.unwrap();
    let caches = json!({"nobody": {"ttl": "1m"}, "rows": {"ttl": "1m", "guard": "nobody($viewer)"}});
    node.reload(&options(caches).caches).await.unwrap();
    assert_eq!(cache.read(&1).viewer(STRANGER).await.unwrap().reason(), Reason::Guard);
}

#[tokio::test(start_paused = true)]
async fn code_cannot_name_a_guard_that_is_lax_guarded_or_not_checked_as_one() {
    use freshline_core::Freshness;
    use freshline_testkit::model::Select;

    let model = crate::fleet::unshared().await;
    let node = model.link().start([("member", Select::Member.config(Freshness::Strict))]).await.unwrap();
    let open = |name, settings| node.cache::<u64, bool>(name).ttl(MINUTE).config(config(settings)).build();
    let _open = [
        ("lax", json!({"freshness": "ttl"})),
        ("plain", json!({})),
        ("guarded", json!({"guard": "plain($viewer)"})),
    ]
    .map(|(name, settings)| open(name, settings).unwrap());
    for (guard, cause) in
        [("lax", "loss of access"), ("guarded", "has a guard itself"), ("member", "must know")]
    {
        let error = open("draft", json!({"guard": format!("{guard}($viewer)")})).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
