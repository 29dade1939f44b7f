use super::*;

const KEY: i32 = 7;

fn row(era: i32, version: i32) -> Row {
    Row { id: KEY, era, version }
}

/// Version 2 commits at 100 and version 3 at 200. [`Cache::Item`] has a bound of 500.
fn written() -> Checker {
    let mut checker = Checker::new(Duration::from_nanos(100));
    checker.committed(row(0, 3), 200);
    checker.committed(row(0, 2), 100);
    checker
}

/// What one read counts as.
fn verdict(checker: &mut Checker, cache: Cache, began: Time, row: Row) -> Vec<&'static str> {
    let mut seen = Vec::new();
    Seen { began, key: KEY, row, tier: 0 }.pack(&mut seen);
    checker.read(Reads { cache, ended: began + 10, failed: false, seen: seen.into() });
    checker.judge_until(Time::MAX);
    let tally = std::mem::take(&mut checker.tally);
    assert_eq!(tally.reads(), 1);
    let counts = [
        ("behind", tally.behind),
        ("returned", tally.behind_returned),
        ("bound", tally.behind_bound),
        ("strict", tally.behind_strict),
        ("wrong", tally.wrong),
    ];
    counts.into_iter().filter(|(_, count)| *count > 0).map(|(name, _)| name).collect()
}

#[test]
fn a_strict_read_owes_every_commit_that_finished_before_it_began() {
    let checker = &mut written();
    assert!(verdict(checker, Cache::StrictItem, 199, row(0, 2)).is_empty());
    assert_eq!(verdict(checker, Cache::StrictItem, 201, row(0, 2)), ["behind", "strict"]);
    assert!(verdict(checker, Cache::StrictItem, 201, row(0, 3)).is_empty());
}

#[test]
fn a_bound_runs_from_the_first_commit_that_was_missed() {
    let checker = &mut written();
    assert_eq!(verdict(checker, Cache::Item, 599, row(0, 1)), ["behind"]);
    assert_eq!(verdict(checker, Cache::Item, 601, row(0, 1)), ["behind", "bound"]);
    assert_eq!(verdict(checker, Cache::Item, 601, row(0, 2)), ["behind"]);
}

#[test]
fn a_settle_covers_the_commits_before_its_call_from_its_return_on() {
    let checker = &mut written();
    checker.returned(None, Call { began: 150, returned: 250, covers: Covers::EarlierCommits });
    assert_eq!(verdict(checker, Cache::Item, 249, row(0, 1)), ["behind"]);
    assert_eq!(verdict(checker, Cache::Item, 251, row(0, 1)), ["behind", "returned"]);
    assert_eq!(verdict(checker, Cache::Item, 251, row(0, 2)), ["behind"]);
}

#[test]
fn a_proxys_reply_covers_its_own_commit_and_not_one_that_came_while_it_travelled() {
    let checker = &mut written();
    checker.committed(row(0, 4), 190);
    checker.returned(Some(KEY), Call { began: 200, returned: 200, covers: Covers::OwnCommit });
    assert_eq!(verdict(checker, Cache::Item, 210, row(0, 2)), ["behind", "returned"]);
    assert_eq!(verdict(checker, Cache::Item, 210, row(0, 3)), ["behind"]);
}

#[test]
fn an_invalidation_covers_only_its_own_key() {
    let checker = &mut written();
    checker.returned(Some(KEY + 1), Call { began: 200, returned: 210, covers: Covers::EarlierCommits });
    checker.returned(Some(KEY), Call { began: 200, returned: 250, covers: Covers::EarlierCommits });
    assert_eq!(verdict(checker, Cache::Item, 220, row(0, 2)), ["behind"]);
    assert_eq!(verdict(checker, Cache::Item, 251, row(0, 2)), ["behind", "returned"]);
}

#[test]
fn after_a_failover_what_survived_is_current_and_what_was_lost_is_old() {
    let checker = &mut written();
    checker.begin_era(&[row(0, 2)], 300);
    assert_eq!(checker.tally.lost, 1);
    assert!(verdict(checker, Cache::StrictItem, 301, row(0, 2)).is_empty());
    assert!(verdict(checker, Cache::StrictItem, 299, row(0, 3)).is_empty());
    assert_eq!(verdict(checker, Cache::StrictItem, 301, row(0, 3)), ["behind", "strict"]);

    checker.committed(row(1, 3), 400);
    assert!(verdict(checker, Cache::StrictItem, 401, row(1, 3)).is_empty());
    assert_eq!(verdict(checker, Cache::StrictItem, 401, row(0, 2)), ["behind", "strict"]);
    assert_eq!(verdict(checker, Cache::StrictItem, 401, row(0, 3)), ["behind", "strict"]);
}

#[test]
fn a_restore_does_not_excuse_an_earlier_read() {
    let checker = &mut written();
    checker.begin_era(&[row(0, 2)], 300);
    assert_eq!(verdict(checker, Cache::StrictItem, 250, row(0, 2)), ["behind", "strict"]);
}

#[test]
fn another_keys_row_is_wrong() {
    assert_eq!(verdict(&mut written(), Cache::Item, 50, Row { id: 8, ..row(0, 1) }), ["wrong"]);
}
