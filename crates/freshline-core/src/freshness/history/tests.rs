//! Which changes touch an entry, by this node's steps and by another node's stamp.

use std::time::Duration;

use super::*;
use crate::Tag;
use crate::backend::Change;
use crate::freshness::{Approval, Mode, Need, Proof, Provenance, Route, Verdict, Watermark};
use crate::runtime::Moment;

const NAME: u32 = 1;
const VIEWS: u32 = 2;

fn note(id: u64) -> Tag {
    Tag::row("notes", "id", id)
}

fn change(tag: Tag, columns: Columns, version: Option<i64>, commit: u64) -> Change {
    Change { tag, columns, version, commits: commit..=commit, at: None }
}

fn at(horizon: u64, pending: &[u64]) -> Position {
    Position { epoch: 1, horizon, pending: pending.to_vec(), nonce: 0 }
}

fn poll(position: Position, changes: Vec<Change>) -> Poll {
    Poll { position, changes, relations: Arc::new([("notes".into(), 5)].into()), ..Poll::default() }
}

fn started() -> History {
    let history = History::default();
    history.apply(&Poll { floor: Some(at(10, &[])), ..poll(at(10, &[]), vec![]) });
    history
}

fn reading(tag: Tag, version: Option<i64>) -> Inputs {
    let columns = Columns::one(NAME) | Columns::EXISTENCE | Columns::INVALIDATED;
    let mut inputs = Inputs::new(Tag::own("cache:note", 1).id(), [Dependency { tag: tag.id(), columns }]);
    version.into_iter().for_each(|version| inputs.set_row_version(version.into()));
    inputs
}

fn stamp(position: Position) -> Stamp {
    Stamp { position, relations: vec![(TagId::table("notes"), 5)] }
}

/// Whether an entry from before `changes` is touched, with each change in a poll of its own and all in one.
fn touched_by(inputs: &Inputs, changes: &[(Tag, Columns, Option<i64>)]) -> bool {
    let changes: Vec<_> = changes.iter().zip(10..).map(|(c, id)| change(c.0.clone(), c.1, c.2, id)).collect();
    let (apart, together) = (started(), started());
    for each in &changes {
        apart.apply(&poll(at(each.commits.end() + 1, &[]), vec![each.clone()]));
    }
    together.apply(&poll(at(100, &[]), changes));
    assert_eq!(apart.touched(inputs, 1), together.touched(inputs, 1));
    apart.touched(inputs, 1)
}

#[test]
fn a_change_touches_its_row_and_whole_table_dependents_only() {
    let changes = [(note(1), Columns::DATA, None)];
    assert!(touched_by(&reading(note(1), None), &changes));
    assert!(touched_by(&reading(Tag::table("notes"), None), &changes));
    assert!(!touched_by(&reading(note(2), None), &changes));
    assert!(!touched_by(&reading(Tag::table("members"), None), &changes));
    assert!(touched_by(&reading(note(2), Some(9)), &[(Tag::table("notes"), Columns::ALL, Some(1))]));
}

#[test]
fn a_busy_unread_column_neither_touches_an_entry_nor_hides_a_read_one() {
    let views = (note(1), Columns::one(VIEWS), None);
    assert!(!touched_by(&reading(note(1), None), &vec![views.clone(); 10]));
    let mut changes = vec![(note(1), Columns::one(NAME), None)];
    changes.extend((2..12).map(|column| (note(1), Columns::one(column), None)));
    assert!(touched_by(&reading(note(1), None), &changes));
}

#[test]
fn a_version_spares_only_an_entry_that_holds_it() {
    let raised = |version| (note(1), Columns::one(NAME), Some(version));
    assert!(!touched_by(&reading(note(1), Some(3)), &[raised(3), raised(2), raised(3)]));
    assert!(touched_by(&reading(note(1), Some(2)), &[raised(3), raised(2)]));
    let mut of_a_list = reading(note(1), None);
    of_a_list.set_version(3.into());
    assert!(touched_by(&of_a_list, &[raised(2)]));
    assert!(touched_by(&reading(Tag::table("notes"), Some(3)), &[raised(2)]));
}

#[test]
fn a_later_version_never_hides_a_delete() {
    let changes = [(note(1), Columns::DATA, None), (note(1), Columns::DATA, Some(2))];
    assert!(touched_by(&reading(note(1), Some(9)), &changes));
}

#[test]
fn an_old_insert_does_not_stop_later_sparing() {
    let history = started();
    history.apply(&poll(at(11, &[]), vec![change(note(1), Columns::DATA, None, 10)]));
    let loaded = history.step();
    history.apply(&poll(at(12, &[]), vec![change(note(1), Columns::DATA, Some(2), 11)]));
    assert!(!history.touched(&reading(note(1), Some(2)), loaded));
}

#[test]
fn a_stamp_must_see_every_commit_that_wrote_its_tag() {
    let history = started();
    let writes = [10, 11].map(|commit| change(note(1), Columns::DATA, None, commit));
    history.apply(&poll(at(20, &[]), writes.to_vec()));
    let admits = |position| history.admit(&stamp(position), &reading(note(1), None)).is_some();
    assert!(admits(at(20, &[])) && admits(at(25, &[])) && admits(at(14, &[12])));
    assert!(!admits(at(14, &[10])) && !admits(at(14, &[11])) && !admits(at(11, &[])));
}

#[test]
fn a_stamp_of_another_epoch_or_definition_or_from_below_the_floor_fails() {
    let (history, inputs) = (started(), reading(note(1), None));
    assert!(history.admit(&stamp(at(10, &[])), &inputs).is_some());
    for stamp in [
        stamp(Position { epoch: 2, ..at(10, &[]) }),
        stamp(at(9, &[])),
        Stamp { position: at(10, &[]), relations: vec![(TagId::table("notes"), 6)] },
        Stamp { position: at(10, &[]), relations: vec![] },
    ] {
        assert_eq!(history.admit(&stamp, &inputs), None, "{stamp:?}");
    }
}

#[test]
fn a_local_void_does_not_erase_what_stamps_are_judged_by() {
    let (history, inputs) = (started(), reading(note(1), None));
    history.apply(&poll(at(11, &[]), vec![change(note(1), Columns::DATA, None, 10)]));
    history.void([note(1).id()], Stamps::Trust);
    assert_eq!(history.admit(&stamp(at(10, &[])), &inputs), None);
    assert!(history.admit(&stamp(at(11, &[])), &inputs).is_some());
    history.void([note(1).id()], Stamps::Refuse);
    assert_eq!(history.admit(&stamp(at(11, &[])), &inputs), None);
}

#[test]
fn a_gap_a_new_epoch_or_a_new_fingerprint_voids_entries() {
    let other_epoch = Position { epoch: 2, ..at(11, &[]) };
    for next in [
        Poll { floor: Some(at(11, &[])), ..poll(at(11, &[]), vec![]) },
        poll(other_epoch, vec![]),
        Poll { relations: Arc::new([("notes".into(), 6)].into()), ..poll(at(11, &[]), vec![]) },
        Poll { relations: Arc::default(), ..poll(at(11, &[]), vec![]) },
    ] {
        let history = started();
        history.apply(&poll(at(11, &[]), vec![]));
        assert!(!history.touched(&reading(note(1), Some(1)), 1));
        history.apply(&next);
        assert!(history.touched(&reading(note(1), Some(1)), 1), "{next:?}");
    }
}

#[test]
fn a_forgotten_change_still_touches_and_most_other_entries_live_on() {
    let history = started();
    for round in 0..21 {
        let changes =
            (0..10_000).map(|id| change(note(round * 10_000 + id), Columns::DATA, None, 10 + round));
        history.apply(&poll(at(11 + round, &[]), changes.collect()));
    }
    let forgotten = reading(note(0), None);
    assert!(history.state.read().marks.of(note(0).id()).is_empty());
    assert!(history.touched(&forgotten, 1));
    assert_eq!(history.admit(&stamp(at(10, &[])), &forgotten), None);
    assert_eq!(history.admit(&stamp(at(15, &[])), &reading(note(60_000), None)), None);
    assert!(history.admit(&stamp(at(31, &[])), &forgotten).is_some());
    assert!(!history.touched(&forgotten, history.step()));
    let floors_hit = (0..1000).filter(|id| history.touched(&reading(note(1_000_000 + id), None), 1)).count();
    assert!(floors_hit < 1000, "forgetting must not unprove everything");
}

#[test]
fn a_known_change_refuses_an_entry_only_for_reads_that_began_after_it_was_applied() {
    let (history, at_second) = (started(), |count| Moment::NEVER.plus(Duration::from_secs(count)));
    let proof = Proof::new(
        reading(note(1), None),
        Provenance::FirstHand,
        at_second(2),
        Duration::MAX,
        history.step(),
    );
    let need = || {
        Need::new(Mode::Triggers, at_second(3), Duration::MAX, &history, || Watermark::Leased(at_second(1)))
    };
    let before = need();
    history.apply(&poll(at(11, &[]), vec![change(note(1), Columns::DATA, None, 10)]));
    let age = proof.judge(Route::Stored, &before, &history).approval().map(Approval::age);
    assert_eq!(age, Some(Duration::from_secs(1)));
    assert_eq!(proof.judge(Route::Stored, &need(), &history), Verdict::Changed);
}
