//! Polls, pruning, records and answers.

use std::collections::BTreeSet;

use freshline_core::Tag;
use freshline_core::backend::{Columns, Invalidation, Log, NodeId, Origin, Poll, Position};
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::{Harness, append, invalidations};
use crate::eventually;

fn tag(value: usize) -> Tag {
    Tag::own("item", value)
}

fn tags(poll: &Poll) -> BTreeSet<Tag> {
    poll.changes.iter().map(|change| change.tag.clone()).collect()
}

async fn poll(log: &dyn Log, from: Option<&Position>) -> Poll {
    log.poll(from, None).await.expect("polling")
}

/// Also checks that positions see exactly the commits that came before them.
pub async fn a_poll_returns_each_commit_once<H: Harness>() {
    let harness = H::start().await;
    let (reader, writer) = (harness.open().await, harness.open().await);
    let first = poll(&*reader, None).await;
    assert!(first.floor.is_some() && first.changes.is_empty());
    append(&*writer, &[tag(1), tag(2)]).await;
    let written = writer.position().await.expect("the position");
    assert!(!first.position.reaches(&written));

    let second = poll(&*reader, Some(&first.position)).await;
    assert_eq!((&second.floor, tags(&second)), (&None, [tag(1), tag(2)].into()));
    assert!(second.position.reaches(&written) && second.position.reaches(&first.position));
    assert!(reader.confirms(&written).await.expect("confirming"));
    for change in &second.changes {
        let (low, high) = change.commits.clone().into_inner();
        assert!(second.position.sees(low, high) && !first.position.sees(low, high));
        assert_eq!(change.columns, Columns::ALL);
    }
    let third = poll(&*reader, Some(&second.position)).await;
    assert_eq!((third.floor, third.changes), (None, vec![]));
}

/// So that a deploy starts warm.
pub async fn a_new_node_reads_the_retained_log<H: Harness>() {
    let harness = H::start().await;
    let old = harness.open().await;
    let before = poll(&*old, None).await.position;
    append(&*old, &[tag(1)]).await;
    append(&*old, &[tag(2)]).await;
    let first = poll(&*harness.open().await, None).await;
    assert_eq!(tags(&first), [tag(1), tag(2)].into());
    assert!(before.reaches(&first.floor.expect("a first poll has a floor")));
}

/// Users' text stays text.
pub async fn tags_and_versions_come_back_as_written<H: Harness>() {
    let harness = H::start().await;
    let log = harness.open().await;
    let from = poll(&*log, None).await.position;
    let values = ["", " a ", "a=b.c", "'; --", "\"{x}\\", "line\r\nbreak", "żółć 🦀", "007", "null"];
    let versions = [None, Some(0), Some(-1), Some(i64::MAX), Some(i64::MIN)];
    let written = values.iter().map(|value| Tag::own("text", value)).chain([Tag::table("@whole")]);
    let written: BTreeSet<_> = written.zip(versions.into_iter().cycle()).collect();
    let batch: Vec<_> = written.iter().cloned().map(|(tag, version)| Invalidation { tag, version }).collect();
    log.append(&batch, &Origin::Node).await.expect("appending");
    let changes = poll(&*log, Some(&from)).await.changes;
    assert_eq!(
        changes.into_iter().map(|change| (change.tag, change.version)).collect::<BTreeSet<_>>(),
        written
    );
}

/// Each commit writes a pair of tags, and no poll may show half of one.
pub async fn concurrent_commits_are_whole_and_none_is_missed<H: Harness>() {
    const WRITERS: usize = 4;
    const COMMITS: usize = 25;
    let harness = H::start().await;
    let reader = harness.open().await;
    let mut from = poll(&*reader, None).await.position;
    let writing = join_all((0..WRITERS).map(async |writer| {
        let log = harness.open().await;
        for number in writer * COMMITS..(writer + 1) * COMMITS {
            append(&*log, &[Tag::own("left", number), Tag::own("right", number)]).await;
            tokio::task::yield_now().await;
        }
    }));
    let mut seen = BTreeSet::new();
    let reading = eventually("every commit has been polled", async || {
        let next = poll(&*reader, Some(&from)).await;
        assert!(next.floor.is_none() && next.position.reaches(&from));
        let side = |name| next.changes.iter().filter(|change| change.tag.table_name() == name).count();
        assert_eq!(side("@left"), side("@right"));
        assert!(tags(&next).into_iter().all(|tag| seen.insert(tag)), "a change came twice");
        from = next.position;
        seen.len() == 2 * WRITERS * COMMITS
    });
    tokio::join!(writing, reading);
}

/// The caller's deadline may end a poll at any await.
pub async fn a_dropped_poll_loses_nothing<H: Harness>() {
    let harness = H::start().await;
    let (reader, writer) = (harness.open().await, harness.open().await);
    let mut from = poll(&*reader, None).await.position;
    for steps in 1..8 {
        append(&*writer, &[tag(steps)]).await;
        let mut dropped = reader.poll(Some(&from), None);
        for _ in 0..steps {
            if (&mut dropped).now_or_never().is_some() {
                break;
            }
            tokio::task::yield_now().await;
        }
        drop(dropped);
        append(&*writer, &[tag(100 + steps)]).await;
        let next = poll(&*reader, Some(&from)).await;
        assert_eq!(tags(&next), [tag(steps), tag(100 + steps)].into());
        from = next.position;
    }
}

/// A node that kept up is not disturbed, and one that did not is told.
pub async fn a_gap_from_pruning_sets_a_floor<H: Harness>() {
    let harness = H::start().await;
    let (slow, quick) = (harness.open().await, harness.open().await);
    let behind = poll(&*slow, None).await.position;
    append(&*quick, &[tag(1)]).await;
    append(&*quick, &[tag(2)]).await;
    let pruned = quick.position().await.expect("the position");
    harness.prune_everything().await;
    let current = poll(&*quick, None).await.position;
    append(&*quick, &[tag(3)]).await;

    let late = poll(&*slow, Some(&behind)).await;
    assert!(tags(&late).contains(&tag(3)) && !tags(&late).contains(&tag(1)));
    let floor = late.floor.as_ref().expect("a gap sets a floor");
    assert!(!behind.reaches(floor) && late.position.reaches(floor));
    assert!(floor.reaches(&pruned) || tags(&late).contains(&tag(2)));
    let next = poll(&*quick, Some(&current)).await;
    assert_eq!((&next.floor, tags(&next)), (&None, [tag(3)].into()));
}

/// A position that the log has not reached shows a restore.
pub async fn a_position_from_another_log_or_the_future_sets_a_floor<H: Harness>() {
    let (harness, other) = (H::start().await, H::start().await);
    let log = harness.open().await;
    append(&*log, &[tag(1)]).await;
    let now = poll(&*log, None).await.position;
    let foreign = poll(&*other.open().await, None).await.position;
    assert_ne!(now.epoch, foreign.epoch);
    assert!(poll(&*log, Some(&foreign)).await.floor.is_some());
    let future = Position { horizon: now.horizon + 1000, ..now };
    assert!(poll(&*log, Some(&future)).await.floor.is_some());
}

/// A local log has a cursor, and any other has a registry.
pub async fn the_cursor_moves_with_each_commit<H: Harness>() {
    let harness = H::start().await;
    let (reader, writer) = (harness.open().await, harness.open().await);
    assert_eq!(reader.is_local(), reader.registry().is_none());
    let first = poll(&*reader, None).await;
    assert_eq!(reader.cursor(), reader.is_local().then_some(first.cursor));
    append(&*writer, &[tag(1)]).await;
    assert_ne!(reader.cursor(), Some(first.cursor));
}

/// Other origins leave no record.
pub async fn an_operator_is_recorded_beyond_pruning<H: Harness>() {
    let harness = H::start().await;
    let log = harness.open().await;
    let from = poll(&*log, None).await.position;
    for (number, actor) in ["first", "o'second"].into_iter().enumerate() {
        let origin = Origin::Operator { actor: actor.into(), reason: format!("wrong\n\"price\" {number}") };
        log.append(&invalidations(&[tag(number)]), &origin).await.expect("appending");
    }
    append(&*log, &[tag(2)]).await;
    assert_eq!(tags(&poll(&*log, Some(&from)).await), [tag(0), tag(1), tag(2)].into());
    harness.prune_everything().await;

    let records = harness.open().await.operations().records(10).await.expect("the records");
    let kept: Vec<_> = records.iter().map(|it| (&*it.actor, &*it.reason, it.tags.clone())).collect();
    assert_eq!(
        kept,
        [("o'second", "wrong\n\"price\" 1", vec![tag(1)]), ("first", "wrong\n\"price\" 0", vec![tag(0)])]
    );
    assert!(records[0].at.elapsed().unwrap_or_default().as_secs() < 600);
    assert_eq!(log.operations().records(1).await.expect("the records"), records[..1]);
    assert_eq!(log.operations().records(0).await.expect("the records"), []);
}

/// A later answer replaces the node's earlier one.
pub async fn each_node_has_one_answer_to_a_question<H: Harness>() {
    let harness = H::start().await;
    let (one, other) = (harness.open().await, harness.open().await);
    for (question, node, text) in [("q", 1, "old"), ("q", u64::MAX, "b"), ("q", 1, "a"), ("{r}", 1, "c")] {
        one.operations().reply(question, NodeId(node), text).await.expect("answering");
    }
    for (question, expected) in [("q", &["a", "b"][..]), ("{r}", &["c"]), ("unasked", &[])] {
        let mut answers = other.operations().replies(question).await.expect("the answers");
        answers.sort();
        assert_eq!(answers, expected);
    }
}
