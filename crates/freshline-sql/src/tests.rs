//! Properties of the parsers that both databases share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::catalog::name::Dialect::{Postgres, Sqlite};
use crate::query::statement::Statement;

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_tags_table_name_reads_back(schema in r#"[aB_.é "]{1,6}"#, name in r#"[aB_1.é "]{1,6}"#) {
        assert_eq!(Postgres.split(&Postgres.tag_name(&schema, &name)).unwrap(), [schema, name.clone()]);
        assert_eq!(Sqlite.split(&Sqlite.tag_name("main", &name)).unwrap(), [name]);
    }

    #[test]
    fn only_the_semicolons_at_the_end_are_removed(text in "[;$1é😀\r\n\t a-]{0,12}") {
        let query = format!("/* {text} */ SELECT '{text}', $2, $1 /* {text} */");
        let statement = Statement::new(Sqlite, &format!("{query} ; /* {text} */ ;")).unwrap();
        assert_eq!((statement.text, statement.parameters), (query, 2));
    }
}
