//! The registry and its signals.

use freshline_core::Tag;
use freshline_core::backend::{Log, Member, NodeId, Position, Registry};
use tokio::sync::mpsc;

use super::{Harness, append};
use crate::eventually;

const ONE: NodeId = NodeId(1);
const OTHER: NodeId = NodeId(u64::MAX);

fn registry(log: &dyn Log) -> &dyn Registry {
    log.registry().expect("the log has a registry")
}

async fn members(log: &dyn Log) -> Vec<Member> {
    let mut members = registry(log).membership().await.expect("the membership").members;
    members.sort_by_key(|member| member.id);
    members
}

async fn registered(log: &dyn Log, member: NodeId) -> bool {
    log.poll(None, Some(member)).await.expect("polling").registered
}

/// From registration to removal.
pub async fn a_poll_shows_whether_the_member_is_registered<H: Harness>() {
    let harness = H::start().await;
    let (log, peer) = (harness.open().await, harness.open().await);
    assert!(!registered(&*log, ONE).await);
    for member in [ONE, OTHER] {
        registry(&*log).register(member).await.expect("registering");
    }
    assert!(registered(&*log, ONE).await);
    assert!(!log.poll(None, None).await.expect("polling").registered);
    registry(&*peer).remove(&[ONE, NodeId(7)]).await.expect("removing");
    assert!(!registered(&*log, ONE).await && registered(&*log, OTHER).await);
    assert_eq!(members(&*peer).await, [Member { id: OTHER, expelled: false, acknowledged: None }]);
}

/// Its own acknowledgement does not bring it back.
pub async fn an_expelled_member_stays_listed_and_expelled<H: Harness>() {
    let harness = H::start().await;
    let (log, peer) = (harness.open().await, harness.open().await);
    let position = log.poll(None, None).await.expect("polling").position;
    registry(&*log).register(ONE).await.expect("registering");
    registry(&*peer).expel(&[ONE, OTHER]).await.expect("expelling");
    registry(&*log).acknowledge(ONE, &position).await.expect("acknowledging");
    assert!(!registered(&*log, ONE).await);
    let acknowledged = Some((position.epoch, position.order()));
    assert_eq!(members(&*peer).await, [Member { id: ONE, expelled: true, acknowledged }]);
}

/// An acknowledgement from another epoch must not count in this one.
pub async fn an_acknowledgement_keeps_its_epoch_and_creates_no_row<H: Harness>() {
    let harness = H::start().await;
    let log = harness.open().await;
    log.poll(None, None).await.expect("polling");
    registry(&*log).register(ONE).await.expect("registering");
    for member in [ONE, OTHER] {
        registry(&*log).acknowledge(member, &Position::after(u64::MAX - 1, 41)).await.expect("acknowledging");
    }
    let acknowledged = Some((u64::MAX - 1, 42));
    assert_eq!(members(&*log).await, [Member { id: ONE, expelled: false, acknowledged }]);
}

/// And a later poll reaches it, or a settle would never end.
pub async fn a_roll_includes_every_finished_commit<H: Harness>() {
    let harness = H::start().await;
    let (log, peer) = (harness.open().await, harness.open().await);
    let before = log.poll(None, None).await.expect("polling").position;
    append(&*log, &[Tag::own("item", 1)]).await;
    let membership = registry(&*peer).membership().await.expect("the membership");
    let poll = log.poll(Some(&before), None).await.expect("polling");
    let (low, high) = poll.changes[0].commits.clone().into_inner();
    assert!(membership.position.sees(low, high) && poll.position.reaches(&membership.position));
    assert!(!membership.lease.is_zero() && membership.lease == poll.lease);
}

/// The sender's own listener included.
pub async fn a_signal_reaches_every_listener<H: Harness>() {
    const TEXT: &str = "it's 1:2 \\ \"3\"";
    let harness = H::start().await;
    let (log, peer) = (harness.open().await, harness.open().await);
    let ((own, mut own_heard), (other, mut other_heard)) = (mpsc::channel(1), mpsc::channel(1));
    let signalling = eventually("both listeners have heard", async || {
        registry(&*log).signal(TEXT).await.expect("signalling");
        !own_heard.is_empty() && !other_heard.is_empty()
    });
    tokio::select! {
        ended = registry(&*log).listen(own) => panic!("the listener ended: {ended:?}"),
        ended = registry(&*peer).listen(other) => panic!("the listener ended: {ended:?}"),
        () = signalling => {}
    }
    for heard in [&mut own_heard, &mut other_heard] {
        assert_eq!(heard.recv().await.as_deref(), Some(TEXT));
    }
}
